"""Whole PyTorch models: recording them as plain data, and all that an audit and a fix do with that."""
