"""The one way that pictures write a figure."""

import math


def number(value: float) -> str:
    """Three digits, and short enough for a cell."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0 or 0.01 <= abs(value) < 99_950:
        return f"{float(f'{value:.3g}'):g}"
    mantissa, _, exponent = f"{value:.1e}".partition("e")
    return f"{mantissa.removesuffix('.0')}e{int(exponent)}" if exponent else mantissa
