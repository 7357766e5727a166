"""The changes that `fix` makes to an ONNX model: rewrites, then a cast."""

from collections.abc import Iterator

import onnx
from onnx import helper

from trtlab.core.dtypes import PRECISIONS
from trtlab.core.findings import Change
from trtlab.core.values import counted
from trtlab.frontends.onnx.casts.choice import MASK, CastChooser, Casting
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.models.points import choose_points
from trtlab.frontends.onnx.models.reading import FIX_MARK
from trtlab.frontends.onnx.models.variations import uneven_point, variations
from trtlab.frontends.onnx.opsets import with_needed_opset
from trtlab.frontends.onnx.rewrites import LAST_RESORT_OPS, rewrite
from trtlab.frontends.onnx.tidying import flaws_of, tidied
from trtlab.frontends.protocol import FixedCopy, FixOrder, Tell


def fix(order: FixOrder, tell: Tell) -> FixedCopy:
    """Raises InvalidCase."""
    tell("rewriting")
    case, casting = order.case, Casting()
    model = onnx.ModelProto.FromString(case.subject.model or b"")
    changes = [Change(None, None, "Expanded the local functions.")] if model.functions else []
    model = tidied(model)
    if newer := with_needed_opset(model, flaws_of(model)):
        changes.append(Change(None, None, f"Raised the opset to {opset_of(newer)}, for which its nodes are written."))
        model = newer
    changes += rewrite(model, order.refused.__contains__).changes
    if order.precision:
        points, _ = choose_points(model, case.config["dims"] or {}, case.input_sets)
        points = [point for point in points if not point.is_between]
        points += variations(model, points, order.variations) + uneven_point(model, points)
        model, casting = CastChooser(model, PRECISIONS[order.precision], points, order, tell).run()
        changes += _changes_of(casting, order.precision)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, metadata | {FIX_MARK: order.mark})
    return FixedCopy(model.SerializeToString(), changes, casting.narrow, LAST_RESORT_OPS)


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
