"""Calling TensorRT: converting, building, running and timing."""
