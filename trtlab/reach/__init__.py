"""Measuring, probing and mutating the Python code of a converter."""
