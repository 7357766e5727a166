"""Random small models with a fault in a random part of one tensor: none may pass, and no sound one may fail."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import trtlab

FACTORS = {"zeros": 0, "doubled": 2, "negated": -1, "nan": np.nan}


class RandomModel:
    """Layers that mix features, then layers that make them differ in size, as boxes and scores do."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = np.dtype([np.float32, np.float16][rng.integers(2)])
        self.shape = (*rng.integers(2, 40, rng.integers(1, 3)).tolist(), int(rng.integers(8, 40)))
        width = self.shape[-1]
        self.steps = []
        for _ in range(rng.integers(1, 4)):
            self.steps.append(("MatMul", rng.normal(size=(width, width)) / np.sqrt(width)))
            self.steps.append([("Tanh", None), ("Add", rng.normal(size=width)), ("Elu", None)][rng.integers(3)])
        self.mixing = len(self.steps)
        self.steps.append(("Mul", 10.0 ** rng.integers(-1, 4, width) if rng.random() < 0.5 else np.ones(width)))
        self.steps += [("Neg", None)] * rng.integers(2)

    def fault(self):
        """Where it goes among the steps, and the step that spoils one slice or row."""
        rng, factors = self.rng, np.ones(self.shape)
        fixed = rng.permutation(len(self.shape))[: rng.integers(1, len(self.shape))]
        part = tuple(rng.integers(size) if axis in fixed else slice(None) for axis, size in enumerate(self.shape))
        factors[part] = list(FACTORS.values())[rng.integers(len(FACTORS))]
        is_of_whole_rows = part[-1] == slice(None)  # it then stays as large through the layers that mix
        return int(rng.integers(0 if is_of_whole_rows else self.mixing, len(self.steps) + 1)), ("Mul", factors)

    def built(self, fault=None):
        named = [(f"step{number}", *step) for number, step in enumerate(self.steps)]
        if fault:
            named.insert(fault[0], ("planted", *fault[1]))
        nodes, weights, last = [], [], "x"
        for name, op, weight in named:
            if weight is not None:
                weights.append(numpy_helper.from_array(weight.astype(self.dtype), f"{name}_weight"))
            nodes.append(helper.make_node(op, [last] if weight is None else [last, weights[-1].name], [name], name))
            last = name
        nodes.append(helper.make_node("Identity", [last], ["y"]))
        x, y = (
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)
            for name in "xy"
        )
        graph = helper.make_graph(nodes, "random", [x], [y], weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def statuses(seed):
    random = RandomModel(seed)
    sound, faulty = random.built(), random.built(random.fault())
    onnx.checker.check_model(faulty)
    return [trtlab.audit(copy, against=sound, depth="convert", progress=False).status for copy in (sound, faulty)]


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.exhaustive)], ids=["some", "many"]
)
def test_no_planted_fault_passes(seeds):
    assert {seed: got for seed in seeds if (got := statuses(seed)) != ["passed", "failed"]} == {}
