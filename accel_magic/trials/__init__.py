"""Runs or traces the user's model when a command asks: where a peak goes, and what would fit."""
