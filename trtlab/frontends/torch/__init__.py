"""PyTorch functions and modules, through Torch-TensorRT or through ONNX export.

`front_end`, `install`, `ops`, `calls`, `own_code` and `functions` can be imported without PyTorch.
"""
