"""The running browser and its tabs. Importing any of this loads Playwright."""
