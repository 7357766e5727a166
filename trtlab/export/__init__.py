"""Runs as pytest files, HTML and CSV."""
