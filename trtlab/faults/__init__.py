"""The faults and refusals of TensorRT and Torch-TensorRT that trtlab knows, as data."""
