"""What each layer type computes, by TensorRT's documentation and never by ONNX's."""

from trtlab.trt.network.semantics import (  # noqa: F401  (each registers its layers)
    attention,
    detection,
    indexing,
    linear,
    movement,
    pointwise,
    quantization,
    reduction,
    sampling,
    windowed,
)
