"""References, tolerances and the verdict."""
