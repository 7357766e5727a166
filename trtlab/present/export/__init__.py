"""Cases as pytest files, and as scripts to paste."""
