"""A TensorRT network as plain data, and its evaluation in NumPy."""
