"""An Op for any ONNX operator, made from its schema and, if there is one, its declaration."""

from functools import partial

from onnx.defs import OpSchema

from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import Declaration
from trtlab.frontends.onnx.operators.schema import (
    OLDEST_OPSET,
    default_of,
    first_sentence,
    is_variadic,
    param_name,
    schema_at,
    versions,
)
from trtlab.frontends.onnx.operators.schema_node import add_node
from trtlab.frontends.onnx.operators.schema_operands import operands_of
from trtlab.frontends.onnx.operators.schema_params import params_of
from trtlab.space.op import Op
from trtlab.space.settings import DEFAULT_OPSET


def make_op(name: str, family: str, declaration: Declaration | None) -> Op:
    history = versions()[name]
    opset = _default_opset(history)
    params = params_of(name, declaration, opset)
    on_the_node = tuple(key for key, param in params.items() if param.role in ("attribute", "input"))
    declaration = declaration or Declaration()
    return Op(
        name,
        first_sentence(history[-1].doc),
        params,
        partial(add_node, name, on_the_node),
        partial(operands_of, name, declaration),
        declaration.rule,
        family,
        min_opset=max(history[0].since_version, OLDEST_OPSET),
        fill_attrs=partial(_attrs, name),
        sizes_from=declaration.sizes_from,
        aliases=_aliases(history, schema_at(name, opset)),
        batch_may_shrink=declaration.batch_may_shrink,
        sizes_are_tied=declaration.sizes_are_tied,
    )


def _default_opset(history: list[OpSchema]) -> int:
    if history[-1].deprecated:
        return history[-1].since_version - 1
    return max(DEFAULT_OPSET, history[0].since_version)


def _aliases(history: list[OpSchema], current: OpSchema) -> dict[str, str]:
    """Any input goes by its name in lower case, and the first two also by x and y."""
    formals = [formal for schema in history for formal in schema.inputs if not is_variadic(formal)]
    aliases = {formal.name.lower(): formal.name for formal in formals}
    inputs = current.inputs
    if inputs:
        aliases.setdefault("x", "x0" if is_variadic(inputs[0]) else inputs[0].name)
    if len(inputs) > 1 and not is_variadic(inputs[1]):
        aliases.setdefault("y", inputs[1].name)
    return aliases


def _attrs(name: str, config: Config) -> Config:
    """What a converter function sees: the attributes of this opset, with ONNX's defaults for those left out."""
    attrs = {}
    for key, attribute in schema_at(name, config["opset"]).attributes.items():
        value = config.get(param_name(key))
        attrs[key] = default_of(attribute) if value is None else value
    return attrs
