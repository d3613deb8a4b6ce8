"""Frozen records that the other layers exchange. Sizes are bytes, and unknown is None.

Those that loading and the watcher need are named tuples: a dataclass takes a millisecond to define.
Their annotations are not postponed, since `NamedTuple` would compile each one.
"""
