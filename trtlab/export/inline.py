"""Models and arrays as Python source, for code that has no file beside it."""

import base64

import onnx

from trtlab.core.dtypes import Array, npy_of, portable
from trtlab.export.literals import Call

MAX_INLINE_VALUES = 32
_MAX_TEXT = 20_000


def _bytes(data: bytes) -> Call:
    return Call("base64.b64decode", (base64.b64encode(data).decode(),))


def model_source(model: onnx.ModelProto) -> Call:
    """As text that a maintainer can read, where ONNX's text syntax gives the model back exactly."""
    text = onnx.printer.to_text(model)
    try:
        exact = len(text) < _MAX_TEXT and onnx.printer.to_text(onnx.parser.parse_model(text)) == text
    except onnx.parser.ParseError:
        exact = False
    if exact:
        return Call("onnx.parser.parse_model", (text,))
    return Call("onnx.load_from_string", (_bytes(model.SerializeToString()),))


def is_small(array: Array) -> bool:
    return 0 < array.size <= MAX_INLINE_VALUES


def array_source(array: Array) -> Call:
    if is_small(array):
        return Call("np.array", (portable(array).tolist(), portable(array).dtype.name))
    return Call("np.load", (Call("io.BytesIO", (_bytes(npy_of(array)),)),))
