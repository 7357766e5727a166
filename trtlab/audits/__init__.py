"""Auditing a whole model, and fixing it."""
