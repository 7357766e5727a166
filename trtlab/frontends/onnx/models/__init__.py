"""Users' whole ONNX models: reading them, stepping through them, and cutting them up."""
