"""Proving what a machine can do: `trtlab selftest`. The tests marked gpu run the same checks."""
