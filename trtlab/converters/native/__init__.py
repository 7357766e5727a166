"""The catalog's converters on TensorRT's layer API.

They share no code with the ONNX lowerings, so that each checks the other.
"""

from trtlab.converters.native import arithmetic, movement, windowed
from trtlab.converters.native.activation import activation, softmax
from trtlab.ops.case import ConverterFunction

NATIVE: dict[str, ConverterFunction] = {
    "mul": arithmetic.mul,
    "fc": arithmetic.fc,
    "conv2d": windowed.conv2d,
    "pool2d": windowed.pool2d,
    "elementwise": arithmetic.elementwise,
    "batch_norm": arithmetic.batch_norm,
    "activation": activation,
    "softmax": softmax,
    "concat": movement.concat,
    "dropout": arithmetic.dropout,
    "pad": movement.pad,
    "reshape": movement.reshape,
    "reshape2": movement.reshape,
    "scale": arithmetic.scale,
    "conv_bias_relu": windowed.conv_bias_relu,
    "fc_relu": arithmetic.fc_relu,
    "quantized_add": arithmetic.quantized_add,
}
