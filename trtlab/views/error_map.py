"""A picture of where in a tensor the error sits."""

import io

import numpy as np
from matplotlib.image import imsave

from trtlab.views.metrics import scale_for


def error_png(ratios: list[list[float]], multiplier: float = 1) -> bytes:
    """A pixel for each ratio of error to tolerance, in the colours of the error heatmap."""
    scale = scale_for("error", [], is_ratio=False)
    logs = np.log(np.clip(np.array(ratios) / multiplier, scale.low, scale.high))
    buffer = io.BytesIO()
    imsave(buffer, logs - 1e-9, np.log(scale.low), np.log(scale.high), scale.colours, format="png")
    return buffer.getvalue()
