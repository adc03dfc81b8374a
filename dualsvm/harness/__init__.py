"""A path that the first release published."""
