"""Reading a TensorRT network into plain data, and evaluating that in NumPy."""
