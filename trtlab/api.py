"""check, scan and load."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from trtlab.errors import UsageError
from trtlab.export.repro import Repro
from trtlab.ops.case import Case
from trtlab.ops.model import check_names, model_config
from trtlab.ops.model_file import ModelSource, is_model, load_model, model_name
from trtlab.ops.registry import get_op
from trtlab.run import PathLike, Result, Run
from trtlab.scanning import machine, surveys
from trtlab.scanning.options import Options
from trtlab.scanning.pool import run_task
from trtlab.scanning.request import Work, as_tensor, make_request
from trtlab.scanning.scanner import Scanner
from trtlab.scanning.store import Store
from trtlab.scanning.table import read_table
from trtlab.scanning.task import Task


def _take_options(keywords: dict[str, Any]) -> Options:
    given = {each.name: keywords.pop(each.name) for each in fields(Options) if each.name in keywords}
    return Options(**{name: value for name, value in given.items() if value is not None})


def check(
    op: ModelSource,
    *,
    tensors: Mapping[str, Any] | None = None,
    expected: Sequence[Any] | None = None,
    **keywords: Any,
) -> Result:
    """Judge one case of an op, or an ONNX model (a path or a ModelProto) as one program.

    Keywords set attributes, sizes and settings, and the options `depth`, `edition`, `driver`, `rtol`, `atol`,
    `tolerance`, `timeout` and `baseline`. `tensors` gives inputs and weights by name. `expected` gives the
    outputs to compare with, in place of ONNX Runtime's.

    >>> check("pad", input_shape=(2, 3, 2, 2), paddings=[0, 0, 0, 0, 0, 1, 1, 2]).outputs[0].shape
    (2, 3, 3, 5)
    """
    options, origin = _take_options(keywords), None
    if is_model(op):
        model, config = load_model(op), model_config(keywords)
        arrays = {name: as_tensor(name, value) for name, value in (tensors or {}).items()}
        check_names(model, config, arrays)
        task = Task(Case(model_name(op), config, arrays, model.SerializeToString()), options)
    else:
        request = make_request(op, {}, keywords, tensors)  # type: ignore[arg-type]
        task = request.task(request.case_at(()), options)
        origin = request.describe()["converters"].get(task.case.config["converter"])
    case = task.case
    if expected is not None:
        if not isinstance(expected, list | tuple) or case.config.get("dynamic"):
            raise UsageError("expected must be a list with an array for each output, and needs static shapes")
        case = replace(case, expected=[as_tensor("expected", each) for each in expected])
    options = machine.settle(options, machine.environment(options.edition, options.driver), [case.config["arch"]])
    outcome = run_task(replace(task, case=case, options=options, keep_arrays=True))
    return Result(Repro(outcome, case, replace(options, depth=outcome.depth), origin, case.model is not None))


def default_grid(op: str) -> dict[str, list[Any]]:
    """The grid that `scan(op)` takes. Extend it with `default_grid(op) | {"precision": [...]}`."""
    return get_op(op).default_grid


def scan(
    op: str,
    grid: Mapping[str, Any] | None = None,
    *,
    tensors: Mapping[str, Any] | None = None,
    sample: int | None = None,
    sample_seed: int = 0,
    path: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Run:
    """Judge every case of a grid, or a seeded `sample` of its valid cases.

    A keyword fixes a value, as in `check`; a key of `grid` makes it an axis. With no grid, keywords pin those
    axes of the op's default grid. Results go into the file `path` as they arrive, and cases that it already
    holds are not computed again.
    """
    options = _take_options(keywords)
    return _execute(make_request(op, grid, keywords, tensors, sample, sample_seed), options, path, workers, progress)


def scan_model(
    model: ModelSource,
    *,
    tensors: Mapping[str, Any] | None = None,
    path: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Run:
    """Judge each distinct node of an ONNX model as a single-op case, on the values that really reach it.

    `dims={"batch": 2}` sizes symbolic dimensions, and `tensors` gives the model's inputs by name.
    """
    options = _take_options(keywords)
    return _execute(surveys.model_nodes(model, keywords, tensors), options, path, workers, progress)


def conformance(*, path: PathLike | None = None, workers: int | None = None, progress: bool = True, **keywords: Any) -> Run:
    """Judge the node cases of the installed onnx package against the outputs that it gives for them."""
    options = _take_options(keywords)
    return _execute(surveys.conformance(keywords), options, path, workers, progress)


def atlas(
    ops: Sequence[str] | None = None,
    *,
    sample: int = surveys.ATLAS_SAMPLE,
    sample_seed: int = 0,
    path: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Run:
    """Scan `sample` cases of every default grid, or of those of `ops`, across the precisions."""
    options = _take_options(keywords)
    return _execute(surveys.atlas(ops, keywords, sample, sample_seed), options, path, workers, progress)


def _execute(work: Work, options: Options, path: PathLike | None, workers: int | None, progress: bool) -> Run:
    from tqdm.auto import tqdm

    scanner = Scanner(work, options, workers)
    store = Store(path, create=True)
    # In a log, a bar that redraws ten times a second would be hundreds of lines.
    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(total=work.count, desc=work.title, unit="case", disable=not progress, mininterval=0.1 if interactive else 10) as bar:

        def show() -> None:
            bar.set_postfix(failed=scanner.failed, **{"reused": scanner.reused} if scanner.reused else {}, refresh=False)
            bar.update(scanner.done - bar.n)

        scanner.run(store, show)
        bar.total = scanner.done  # a sample can run out of valid cases
    return Run(read_table(store))


def load(path: PathLike) -> Run:
    """Open a run file. This needs no TensorRT, and executes nothing that the file holds."""
    return Run(read_table(Store(path)))
