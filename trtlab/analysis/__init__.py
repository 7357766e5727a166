"""Making sense of results."""
