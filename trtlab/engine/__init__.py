"""Building, running and timing engines."""
