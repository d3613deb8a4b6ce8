"""Reads the user's program: its stacks, its frames and what its names hold.

Only `stacks`, `source` and `activity` may run on a thread of ours. The rest touches the user's
frames and objects, and so runs on the user's own thread.
"""
