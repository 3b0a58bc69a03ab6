"""Works out what a contained program may read and write."""
