"""Native converters for concat, pad and reshape."""

from typing import Any

from trtlab.core.values import Config
from trtlab.trt.net import ITensor, Net, dtype_of


def concat(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    return Net(network).concat(list(inputs.values()), attrs["axis"] % len(inputs["x0"].shape))


def pad(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    # The padding layer knows only zeros and the last two axes; a slice that reads out of bounds does it all.
    net, x = Net(network), inputs["x"]
    before, after = attrs["paddings"][0::2], attrs["paddings"][1::2]
    sizes = [net.compute("SUM", size, a + b) for size, a, b in zip(net.sizes(x), before, after, strict=True)]
    layer = net.slice_layer(x, [-count for count in before], sizes)
    layer.mode = net.trt.SampleMode.FILL
    layer.set_input(4, net.constant(attrs["pad_value"], dtype_of(x)))
    return layer.get_output(0)


def reshape(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    return Net(network).reshape(inputs["x"], attrs["shape"], zero_copies=True)
