"""Ops that users declare with `define_op`."""
