"""The comparisons: each file or folder here sets `SUITE`, which the runner finds."""
