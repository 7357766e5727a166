"""PaddlePaddle's ops, with its attribute names and inference-time meaning.

Beside each op's ONNX lowering stands a native converter, on TensorRT's layer API. The two share no code, so that
each checks the other.
"""
