"""Turning a call into cases, and driving them from the workers into a run."""
