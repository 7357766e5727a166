"""From a lifted node to a case of its operator."""

from typing import Any

import onnx

from trtlab.core.case import Case
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.schema import param_name
from trtlab.space.op import Op

_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16"}


def op_keywords(case: Case, op: Op) -> Config:
    """The keywords that give a lifted node's operator its attributes, shapes and small constants."""
    node = case.config
    keywords: Config = {param_name(name): value for name, value in node["attributes"].items()}
    keywords["opset"] = max(node["opset"], op.min_opset)
    formals = onnx.defs.get_schema(op.name, keywords["opset"]).inputs
    is_variadic = bool(formals) and formals[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic
    shapes: dict[str, Any] = {}
    for index, given in enumerate(node["inputs"]):
        name = f"x{index - len(formals) + 1}" if is_variadic and index >= len(formals) - 1 else formals[index].name
        if given is None:
            continue
        keyword = param_name(name.lower())
        if "value" in given and keyword in op.params and op.params[keyword].role == "input":
            keywords[keyword] = given["value"] if given["shape"] != [0] else None
        elif index:
            shapes[name] = given["shape"]
        if not index:
            keywords["input_shape"] = given["shape"]
            dtype = given["dtype"]
            keywords |= {"precision": _PRECISIONS[dtype]} if dtype in _PRECISIONS else {"input_dtype": dtype}
    extras: Config = {"other_shapes": shapes or None, "num_inputs": len(node["inputs"]) - len(formals) + 1}
    extras["outputs"] = (
        node["outputs"] if node["outputs"] > 1 and not {"split", "num_outputs"} & keywords.keys() else None
    )
    if "bias" in op.params and op.params["bias"].role == "size":
        extras["bias"] = False if isinstance(op.params["bias"].default, bool) else "none"  # other_shapes adds it
    return {name: op.parse(name, value) for name, value in (extras | keywords).items() if name in op.params}
