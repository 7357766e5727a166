"""The types that pass between the stages. Nothing here imports onnx or TensorRT."""
