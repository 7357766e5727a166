"""Judging cases: the stages, the workers that run them, and the scans that feed the workers."""
