"""From a program to a TensorRT network."""
