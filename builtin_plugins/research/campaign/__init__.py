"""Running a campaign: its plan, its loop, and the attempts and measurements in it."""
