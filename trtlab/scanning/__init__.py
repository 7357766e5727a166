"""Sampling cases, judging them in workers, and storing the results."""
