"""How a run records the user's part in a PyTorch case, so that an exported test can do without this process."""

import inspect
from typing import Any

from trtlab.core.origin import OpOrigin
from trtlab.frontends.torch import install
from trtlab.frontends.torch.own_code import OwnCode, Registration
from trtlab.frontends.user_code.carrying import Carried, Uncarriable
from trtlab.frontends.user_code.origins import origin_of, roots_of

_DECORATOR = "dynamo_tensorrt_converter"
_FLAGS = ("supports_dynamic_shapes", "requires_output_allocator")


def torch_origin(name: str, code: OwnCode) -> OpOrigin:
    """`registrations` is the source of a file that defines the custom ops and registers the converters."""
    values: dict[str, Any] = {"name": name, "stamp": install.stamp()}
    if code.custom_ops or code.modules.names or code.registered:
        try:
            values["registrations"] = _registering_source(code)
        except Uncarriable as reason:
            values["obstacle"] = str(reason)
    is_function = inspect.isfunction(code.function)
    return OpOrigin(values, {"function": origin_of(code.function)} if is_function else {})


def _registering_source(code: OwnCode) -> str:
    carried = Carried()
    carried.imports.add("import torch")
    for definition in code.custom_ops:
        _add_custom_op(carried, definition)
    for registration in reversed(code.registered):
        _add_converter(carried, registration)
    paths = [f"sys.path.insert(0, {root!r})" for root in roots_of({*code.modules.names, *carried.modules})]
    imports = sorted({*carried.imports, *(["import importlib", "import sys"] if paths or code.modules.names else [])})
    modules = [f"importlib.import_module({name!r})" for name in code.modules.names]
    return "\n\n".join(filter(None, ["\n".join(imports), "\n".join([*paths, *modules]), *carried.statements])) + "\n"


def _add_custom_op(carried: Carried, definition: Any) -> None:
    name = definition._name
    carried.add_function(f"_{name}", definition._init_fn)
    arguments = f"{definition._qualname!r}, _{name}, mutates_args=(), schema={definition._schema!r}"
    carried.statements.append(f"{name} = torch.library.custom_op({arguments})")
    if definition._abstract_fn:
        carried.add_function(f"_{name}_fake", definition._abstract_fn)
        carried.statements.append(f"{name}.register_fake(_{name}_fake)")
    carried.has_bound(definition._init_fn.__name__, definition)


def _add_converter(carried: Carried, registration: Registration) -> None:
    function, support = inspect.unwrap(registration.function), registration.support
    if not inspect.isfunction(function):
        raise Uncarriable(f"the converter of {registration.target} is not a function made with def")
    if carried.add_decorated(function, _DECORATOR):
        return
    keywords = [f"{flag}=True" for flag in _FLAGS if getattr(support, flag, False)]
    if not support.capability_validator.__module__.startswith("torch_tensorrt"):
        carried.add_function(f"_{function.__name__}_validator", support.capability_validator)
        keywords.append(f"capability_validator=_{function.__name__}_validator")
    carried.add_function(function.__name__, function)
    carried.imports.add(f"from torch_tensorrt.dynamo.conversion import {_DECORATOR}")
    arguments = ", ".join([f"torch.ops.{registration.target}", *keywords])
    carried.statements.append(f"{_DECORATOR}({arguments})({function.__name__})")
