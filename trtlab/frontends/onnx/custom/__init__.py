"""Operators that are not ONNX's own: plugins, and NVIDIA's ops for quantising. Here is what each computes."""
