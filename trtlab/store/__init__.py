"""The run file and its history, with its notes and known issues."""
