"""The changes that `fix` makes to an ONNX model: its Q/DQ pairs, rewrites, then a cast."""

from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import helper

from trtlab.core.dtypes import PRECISIONS
from trtlab.core.findings import Change
from trtlab.core.model import Point
from trtlab.core.values import counted
from trtlab.frontends.onnx.casts.choice import MASK, CastChooser, Casting
from trtlab.frontends.onnx.custom.nvidia_quantizing import QUANTIZERS
from trtlab.frontends.onnx.graph import all_nodes
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.models.files import FIX_MARK
from trtlab.frontends.onnx.models.functions import functions_to_keep
from trtlab.frontends.onnx.models.points import choose_points
from trtlab.frontends.onnx.models.variations import uneven_point, variations
from trtlab.frontends.onnx.opsets import with_needed_opset
from trtlab.frontends.onnx.pairs.finding import has_pairs
from trtlab.frontends.onnx.pairs.requantizing import Requantizer
from trtlab.frontends.onnx.pairs.variants import Variants
from trtlab.frontends.onnx.rewrites import LAST_RESORT_OPS, rewrite
from trtlab.frontends.onnx.tidying import copy_of, flaws_of, function_key, tidied
from trtlab.frontends.onnx.weights import subject_of
from trtlab.frontends.protocol import FixedCopy, FixOrder, Tell

_NAMED = 5


def fix(order: FixOrder, tell: Tell) -> FixedCopy:
    """Raises InvalidCase."""
    tell("rewriting")
    case, casting = order.case, Casting()
    written = onnx.ModelProto.FromString(case.subject.model or b"")
    model = tidied(written, functions_to_keep(written, order))
    changes = list(_of_functions(written, model))
    if newer := with_needed_opset(model, flaws_of(model)):
        changes.append(Change(None, None, f"Raised the opset to {opset_of(newer)}, for which its nodes are written."))
        model = newer
    if requantizer := _requantizer(model, order, tell):
        requantized, done = requantizer.run()
        model, changes = copy_of(requantized), changes + done
    had_pairs = _quantizes(model)
    changes += rewrite(model, order.refused.__contains__).changes
    if had_pairs and not _quantizes(model):  # they have become arithmetic that gives the original's very values
        requantizer = None
    if order.precision:
        points = _points(model, order)
        points += variations(model, points, order.variations) + uneven_point(model, points)
        model, casting = CastChooser(model, PRECISIONS[order.precision], points, order, tell, requantizer).run()
        changes += _changes_of(casting, order.precision)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, metadata | {FIX_MARK: order.mark})
    files = case.subject.weight_files + (case.against.weight_files if case.against else ())
    like = replace(case.subject, weight_files=files)
    truth = subject_of(requantizer.float_model(), like) if requantizer and not case.against else None
    return FixedCopy(subject_of(model, like), changes, casting.narrow, LAST_RESORT_OPS, truth=truth)


def _points(model: onnx.ModelProto, order: FixOrder) -> list[Point]:
    points, _ = choose_points(model, order.case.config["dims"] or {}, order.case.input_sets)
    return [point for point in points if not point.is_between]


def _quantizes(model: onnx.ModelProto) -> bool:
    return any(node.op_type in QUANTIZERS for node in model.graph.node)


def _requantizer(model: onnx.ModelProto, order: FixOrder, tell: Tell) -> Requantizer | None:
    """None for a model that has no float model to be compared with."""
    if flaws_of(model) or not has_pairs(model):
        return None
    given = order.case.against
    against = tidied(onnx.ModelProto.FromString(given.model or b"")) if given else None
    variants = Variants(model, against, tell)
    requantizer = Requantizer(variants, against, _points(model, order), order, tell) if variants.measurable else None
    return requantizer if requantizer and requantizer.can_run else None


def _of_functions(written: onnx.ModelProto, tidy: onnx.ModelProto) -> Iterator[Change]:
    called = {function_key(node) for node in all_nodes(written.graph)} - set(map(function_key, all_nodes(tidy.graph)))
    if names := sorted({function.name for function in written.functions if function_key(function) in called}):
        listed = ", ".join(names[:_NAMED]) + (" and others" if names[_NAMED:] else "")
        yield Change(None, None, f"Expanded the local functions {listed}. One that has a reference is kept as it is.")


def _changes_of(casting: Casting, precision: str) -> Iterator[Change]:
    if casting.opset:
        yield Change(None, None, f"Raised the opset to {casting.opset}, in which more operators take {precision}.")
    for name in casting.clamped:
        yield Change(name, "Constant", f"limited this mask value to {-MASK:g}, which 16 bits hold")
    if casting.frozen:
        weights = counted(len(casting.frozen), "weight")
        yield Change(None, None, f"Took {weights} off the list of inputs, as TensorRT takes those for constants.")
    for node, (op, reason) in casting.kept.items():
        yield Change(node, op, f"stays fp32, as {reason}")
    if not casting.narrow:
        yield Change(None, None, f"Cast nothing: no node can take {precision} and gain more than its casts would cost.")
        return
    how_many = f"{counted(len(casting.narrow), 'node')} to {precision}"
    yield Change(None, None, f"Cast {how_many}, with {counted(casting.casts, 'Cast node')} between the types.")
