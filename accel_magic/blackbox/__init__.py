"""The black box: a kernel's record on disk, written and read."""
