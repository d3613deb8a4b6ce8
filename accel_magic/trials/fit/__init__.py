"""`%accel fit`: replays one step at small batches, and works out the largest that fits.

`capture` turns frames into a `Step`, and `search` turns that into a `Fit`.
"""
