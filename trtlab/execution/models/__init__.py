"""What the stages and scans add for a whole model."""
