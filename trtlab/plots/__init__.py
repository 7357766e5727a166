"""Heatmaps: one model of their cells, drawn by matplotlib here and as HTML in `export`."""
