"""The names and signatures of a TensorRT module. As a script, it prints those of classic bindings as JSON."""

import inspect
import json
import os
import re
import sys

SETTINGS = "(settings)"


def _overloads(function):
    """Each as its parameters' names and how many are required, from the docstring that pybind11 writes."""
    overloads = []
    for parameters in re.findall(rf"^\s*(?:\d+\. )?{function.__name__}\((.*)\) ->", function.__doc__ or "", re.M):
        while (flat := re.sub(r"\[[^\[\]]*\]|<[^<>]*>|\([^()]*\)", "", parameters)) != parameters:
            parameters = flat
        own = [part for part in flat.split(", ") if part and not part.startswith("self:")]
        overloads.append([[part.partition(":")[0] for part in own], sum("=" not in part for part in own)])
    return overloads


def settings_of(module):
    """For each class of layer, and an attention, the properties that can be set and the methods that set."""
    classes = {name: own for name, own in vars(module).items() if inspect.isclass(own)}
    return {
        name: sorted(
            member
            for member in dir(own)
            if getattr(inspect.getattr_static(own, member), "fset", None) or member.startswith(("set_", "reset_"))
        )
        for name, own in classes.items()
        if issubclass(own, module.ILayer) or name == "IAttention"
    }


def names_of(module):
    """By `Class.member` or the bare name: a function's overloads, and None for anything else."""
    names = {}

    def add(prefix, owner):
        for name in dir(owner):
            member = inspect.getattr_static(owner, name, None)
            if name.startswith("_") and name != "__init__":
                continue
            function = getattr(member, "__func__", member)
            names[prefix + name] = _overloads(function) if inspect.isbuiltin(function) else None
            if inspect.isclass(member) and prefix.count(".") < 2:
                add(f"{prefix}{name}.", member)

    add("", module)
    return names


if __name__ == "__main__":
    sys.setdlopenflags(os.RTLD_LAZY)  # the libraries are empty
    import tensorrt_bindings

    json.dump(names_of(tensorrt_bindings) | {SETTINGS: settings_of(tensorrt_bindings)}, sys.stdout)
