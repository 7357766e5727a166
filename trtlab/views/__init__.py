"""Runs for people to read: heatmaps, HTML and CSV."""
