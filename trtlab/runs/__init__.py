"""Runs: their file, their notes and their known issues."""
