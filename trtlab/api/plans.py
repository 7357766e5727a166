"""Scans that are described now and done later, as the lab needs them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtlab.api.converter_checks import cases_for_new_paths
from trtlab.api.run import Run, check_refinable, refinement_of
from trtlab.core.case import Kind
from trtlab.core.files import PathLike, user_path
from trtlab.core.options import Options
from trtlab.core.values import label
from trtlab.execution.models.fixing import Fixer
from trtlab.execution.models.request import audit_request, for_a_model, nodes_request
from trtlab.execution.models.splitting import model_work
from trtlab.execution.scans import collections
from trtlab.execution.scans.replay import Replay
from trtlab.execution.scans.request import Request
from trtlab.execution.scans.work import Work
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.protocol import ModelSource
from trtlab.frontends.registry import front_end_of_model, get_op
from trtlab.store.scan import Scope


@dataclass(frozen=True)
class Plan:
    title: str
    work: Callable[[Options, Watch], Work]  # may be slow, and is called in the background
    is_same: Callable[[Scope], bool] = lambda scope: (
        False
    )  # whether an earlier scan of this title was of the same thing


def _as_text(scope: Scope) -> dict[str, set[str]]:
    """A grid's values, without their order."""
    defaults = get_op(scope.title).defaults
    values = {name: [value] for name, value in (defaults | scope.fixed).items()} | scope.axes
    return {name: set(map(label, taken)) for name, taken in values.items()}


def plan_grid(request: Request) -> Plan:
    wanted = Scope(request.op.name, Kind.OP, request.axes, request.fixed)
    return Plan(wanted.title, lambda *_: request, lambda scope: _as_text(scope) == _as_text(wanted))


def plan_atlas(named: Sequence[str], sample: int) -> tuple[Plan, list[str]]:
    """The plan of an atlas, and its ops. Raises UsageError."""
    ops = [get_op(name).name for name in collections.atlas_ops(named)]
    return Plan(
        "atlas", lambda *_: collections.atlas(ops, {}, sample, 0), lambda scope: set(scope.grids) == set(ops)
    ), ops


def title_of_model(model: ModelSource) -> str:
    return Path(model).name if isinstance(model, str | os.PathLike) else front_end_of_model(model).title_of(model)


def plan_model(model: ModelSource, keywords: Callable[[], dict[str, Any]], is_audit: bool) -> Plan:
    """An audit, or a scan of the nodes. `keywords` gives those of that call, and may read files."""

    def work(options: Options, watch: Watch) -> Work:
        settings = keywords()
        tensors = settings.pop("tensors", None)
        request = (audit_request if is_audit else nodes_request)(model, settings, tensors)
        return model_work(request, for_a_model(options), watch)

    path = str(user_path(model).resolve()) if isinstance(model, str | os.PathLike) else None
    return Plan(
        title_of_model(model), work, lambda scope: (scope.model_file.path if scope.model_file else None) == path
    )


def plan_refinement(run: Run, count: int) -> Plan:
    check_refinable(run.table)
    return Plan(run.table.title, lambda *_: refinement_of(run, count, cases_for_new_paths(run.table, run.code, count)))


def plan_replay(run: Run) -> Plan:
    return Plan(run.table.title, lambda *_: Replay(run.table, run.code))


def prepare_fix(model: ModelSource, output: PathLike, precision: str | None, overwrite: bool, **keywords: Any) -> Fixer:
    """Checks the arguments for a `FixJob`. `keywords` are those of `audit`. Raises UsageError."""
    tensors = keywords.pop("tensors", None)
    return Fixer(audit_request(model, keywords, tensors), output, precision, overwrite)
