"""Rewriting and casting a model until it passes its audit against the original."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from trtlab.audits.request import AuditRequest
from trtlab.audits.standing import Standing
from trtlab.core.audit import BLOCKERS, PRECISION_FAULTS, Change, FindingKind
from trtlab.core.dtypes import PRECISIONS
from trtlab.core.errors import FileTaken, InvalidCase, UsageError, WorkerLost, unknown
from trtlab.core.files import PathLike, is_same_file, user_path, write_file
from trtlab.core.options import Options
from trtlab.core.values import counted
from trtlab.frontends.onnx.rewrites import LAST_RESORT_OPS, rewrite
from trtlab.frontends.onnx.tidying import tidied
from trtlab.judge.drift import MAX_ERRORS
from trtlab.models.cast_choice import MASK, Casting, CastOrder, cast_model
from trtlab.models.errand import shelved, unshelved
from trtlab.models.points import choose_points
from trtlab.models.reading import files_of, load_model
from trtlab.runs.table import Table
from trtlab.version import __version__
from trtlab.workers.errands import Watch, send

_MAX_ATTEMPTS = 4
_MARGIN = 2  # a cast aims at this share of the allowed error, as other inputs will give more
_MARK = "trtlab.fix"  # in the metadata of a model that trtlab wrote
_MARK_REACH = 2**16  # bytes; the metadata end the file


@dataclass(frozen=True)
class Fixed:
    model: onnx.ModelProto
    table: Table  # of its audit, which lists the changes


def checked_precision(precision: object) -> str | None:
    if precision is not None and str(precision).lower() not in ("fp16", "bf16"):
        raise unknown("precision to cast to", precision, ["fp16", "bf16"])
    return None if precision is None else str(precision).lower()


def checked_output(output: PathLike, request: AuditRequest, overwrite: bool) -> Path:
    """Raises UsageError unless writing there loses nothing but an earlier fix."""
    path = user_path(output)
    originals = [] if isinstance(request.model, onnx.ModelProto) else files_of(user_path(request.model))
    if any(is_same_file(path, file) for file in originals):
        raise FileTaken(f"{path} is the original or holds its weights, and that is never changed; choose another name")
    if path.is_dir():
        raise FileTaken(f"can't write to {path}: it is a folder")
    if path.is_file() and not overwrite:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _MARK_REACH, 0))
            if _MARK.encode() not in file.read():
                raise FileTaken(
                    f"{path} exists already, and trtlab did not write it; choose another name, or overwrite"
                )
    return path


def write_model(fixed: Fixed, path: Path) -> Path:
    return write_file(path, fixed.model.SerializeToString(), overwrite=True)


def fix(
    request: AuditRequest,
    title: str,
    precision: str | None,
    options: Options,
    audit: Callable[[AuditRequest], Table],
    watch: Watch,
) -> Fixed:
    """`title` is the new model's. Each audit may show a node that needs a last resort, or fp32. Raises UsageError."""
    original = load_model(request.model)
    limit = request.max_error or (MAX_ERRORS[precision] if precision else None)
    refused, pinned, target = set[str](), set[str](), (limit or 0) / _MARGIN
    for _ in range(_MAX_ATTEMPTS):
        watch.tell("rewriting")
        try:
            model = tidied(original)
            changes = [Change(None, None, "Expanded the local functions.")] if original.functions else []
            changes += rewrite(model, refused.__contains__).changes
            casting = Casting()
            if precision:
                chosen = choose_points(model, request.ranges, request.sets)
                points = [point for point in chosen.points if not point.is_between]
                with shelved(model) as path:
                    order = CastOrder(path, PRECISIONS[precision], points, target, frozenset(pinned))
                    casting, model = send(cast_model, order, options, watch), unshelved(path)
                changes += _changes_of(casting, precision)
        except (InvalidCase, WorkerLost) as error:
            raise UsageError(f"{request.title} can't be {'cast' if precision else 'fixed'}: {error}") from None
        _sign(model)
        table = audit(replace(request, model=model, title=title, against=request.model))
        failures = [finding for finding in Standing(table).findings if finding.fails]
        blocked = {
            finding.node
            for finding in failures
            if finding.node and finding.kind in BLOCKERS and finding.op in LAST_RESORT_OPS
        }
        suspects = {
            finding.node for finding in failures if finding.kind not in (FindingKind.SHAPE, FindingKind.MALFORMED)
        }
        too_narrow = casting.narrow.intersection(suspects) - (blocked - refused)
        drifts = bool(casting.narrow) and any(finding.kind in PRECISION_FAULTS for finding in failures)
        if blocked <= refused and not too_narrow and not drifts:
            break
        refused, pinned, target = refused | blocked, pinned | too_narrow, target / (_MARGIN if drifts else 1)
    table.store.set_examination(table.scans[-1].id, replace(Standing(table).examination, changes=tuple(changes)))
    return Fixed(model, table.refreshed())


def _sign(model: onnx.ModelProto) -> None:
    if all(entry.key != _MARK for entry in model.metadata_props):
        model.metadata_props.add(key=_MARK, value=__version__)


def _changes_of(casting: Casting, precision: str) -> Iterator[Change]:
    if casting.opset:
        yield Change(None, None, f"Raised the opset to {casting.opset}, in which more operators take {precision}.")
    for name in casting.clamped:
        yield Change(name, "Constant", f"limited this mask value to \N{PLUS-MINUS SIGN}{MASK:g}, which 16 bits hold")
    for node, (op, reason) in casting.kept.items():
        yield Change(node, op, f"stays fp32, as {reason}")
    if not casting.narrow:
        yield Change(None, None, f"Cast nothing: no node can take {precision} and gain more than its casts would cost.")
        return
    how_many = f"{counted(len(casting.narrow), 'node')} to {precision}"
    yield Change(None, None, f"Cast {how_many}, with {counted(casting.casts, 'Cast node')} between the types.")
