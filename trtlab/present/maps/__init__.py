"""Heatmaps: choosing their axes, colouring their cells, and drawing them."""
