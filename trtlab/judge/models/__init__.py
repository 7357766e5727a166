"""Judging a whole model, and locating where each of its faults starts."""
