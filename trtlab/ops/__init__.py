"""What can be tested: catalog ops, ONNX operators and models."""
