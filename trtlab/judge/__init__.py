"""Tolerances, comparisons and the verdict."""
