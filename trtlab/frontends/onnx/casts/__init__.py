"""Casting a model to 16 bits."""
