"""ONNX's operators and models, with ONNX Runtime as the reference and NVIDIA's parser as the converter."""
