"""The public calls."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtlab.analysis import shrink
from trtlab.api.audits import Audit, Fix
from trtlab.api.result import Result
from trtlab.api.run import Run
from trtlab.core.errors import UsageError
from trtlab.core.facts import fact
from trtlab.core.files import PathLike
from trtlab.core.options import take_options
from trtlab.core.values import label, plain
from trtlab.execution.models.fixing import Fixer
from trtlab.execution.models.request import audit_options, audit_request, checked_case, code_for, nodes_request
from trtlab.execution.models.splitting import judge_alone, model_work
from trtlab.execution.scans import collections
from trtlab.execution.scans.completing import missing_values
from trtlab.execution.scans.progress import execute
from trtlab.execution.scans.request import make_request
from trtlab.execution.scans.work import Work, vocabulary_of_work
from trtlab.execution.user_code import UserCode
from trtlab.execution.workers.watching import progress_line
from trtlab.frontends import registry
from trtlab.frontends.protocol import ModelSource, References
from trtlab.frontends.registry import is_only_a_model
from trtlab.present.export.repro import repro_with
from trtlab.space.given import as_tensor
from trtlab.space.latency_grids import latency_grid
from trtlab.store.known_file import read_known
from trtlab.store.run_file import Store
from trtlab.store.table import read_table


def check(
    op: ModelSource | Callable[..., Any],
    *,
    tensors: Any = None,
    expected: Sequence[Any] | None = None,
    **keywords: Any,
) -> Result:
    """Judge one case of an op or of a PyTorch function or module, or an ONNX model (a path or a ModelProto).

    Keywords set attributes, sizes and settings, and the options `depth`, `edition`, `driver`, `plugins`, `rtol`,
    `atol`, `tolerance`, `timeout`, `timing_budget` and `baseline`. `tensors` gives inputs and weights by name.
    `expected` gives the outputs to compare with, in place of ONNX Runtime's. What an op can't do without, such as
    a Resize's scales, is filled in from its default grid.

    A model gets the verdict that `audit` gives it, and takes that call's `dims`, `tensors`, `against`, `max_error`
    and `references`. With `expected`, `rtol`, `atol`, `freeze` or another converter, it is instead compared value by
    value at one size.
    """
    options, filled = take_options(keywords), {}
    if is_only_a_model(op):
        compares_values = expected is not None or options.rtol is not None or options.atol is not None
        case = checked_case(op, keywords, tensors, compares_values)
        code = code_for(case, keywords.get("references"))
    else:
        request = make_request(op if callable(op) else str(op), {}, keywords, tensors)
        case, code = request.case_at(()), request.code
        filled = missing_values(case, keywords)
        case = replace(case, config=case.config | filled)
    if expected is not None:
        if not isinstance(expected, list | tuple) or case.config.get("dynamic"):
            raise UsageError("expected must be a list with an array for each output, and needs static shapes")
        case = replace(case, expected=[as_tensor("expected", array) for array in expected])
    outcome, options = judge_alone(replace(code.task(case, options), keep_arrays=True), code)
    if filled:
        values = [f"{name}={label(value)}" for name, value in filled.items()]
        outcome = replace(outcome, notes=(fact("filled_in", values=values), *outcome.notes))
    return Result(repro_with(code, outcome, options), code)


def _scan(make_work: Callable[[dict[str, Any]], Work], keywords: dict[str, Any]) -> Run:
    options, progress = take_options(keywords), keywords.pop("progress", True)
    path, workers, client, known = (keywords.pop(name, None) for name in ("path", "workers", "client", "known"))
    screen = keywords.pop("screen", None)
    work = make_work(keywords)
    issues = read_known(known, vocabulary_of_work(work)) if known is not None else []
    return Run(execute(work, options, path, workers, progress, client, issues, screen or False), work.code)


def scan(
    op: str | Callable[..., Any],
    grid: Mapping[str, Any] | None = None,
    *,
    tensors: Mapping[str, Any] | None = None,
    sample: int | None = None,
    sample_seed: int = 0,
    **keywords: Any,
) -> Run:
    """Judge every case of a grid, or a seeded `sample` of its valid cases.

    `op` is a name, or a PyTorch function or module, whose parameters with no value or default are tensors.
    A keyword fixes a value, as in `check`; a key of `grid` makes it an axis. With no grid, keywords pin those
    axes of the op's default grid. Every kind of scan also takes:

    - `path`: the run file. Results go into it as they arrive, and those that it holds are not computed again.
    - `workers`, or `client`: a Dask client or scheduler address.
    - `known`: known issues, as a TOML file or a list of dicts.
    - `screen`: True lets cases share engines. The statuses come sooner, without build times, sizes or kernels.
    - `progress`: False hides the bar.
    """
    if is_only_a_model(op):
        raise UsageError("scan takes the name of an op; for a model use scan_model")
    return _scan(lambda rest: make_request(op, grid, rest, tensors, sample, sample_seed), keywords)


def scan_model(model: ModelSource, *, tensors: Mapping[str, Any] | None = None, **keywords: Any) -> Run:
    """Judge each distinct node of an ONNX model as a single-op case, on the values that really reach it.

    `dims={"batch": 2}` sizes symbolic dimensions, and `tensors` gives the model's inputs by name.
    """
    options, is_shown = take_options(dict(keywords)), keywords.get("progress", True)

    def lift(rest: dict[str, Any]) -> Work:
        request = nodes_request(model, rest, tensors)
        with progress_line(request.case.op, is_shown) as watch:
            return model_work(request, options, watch)

    return _scan(lift, keywords)


def audit(
    model: ModelSource,
    *,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    tensors: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    against: ModelSource | None = None,
    max_error: float | None = None,
    references: References | PathLike | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Audit:
    """Judge a whole ONNX or PyTorch model as it will be served, and name every node that stands in the way.

    - `dims`: for each symbolic dimension, `n`, `(min, max)` or `(min, opt, max)`.
    - `tensors`: real inputs by name, or a list of such dicts.
    - `against`: the model that gives the truth; by default this one with its 16-bit types widened.
    - `max_error`: the relative L2 error that an output may have.
    - `start`, `end`: the names of tensors. Only the part of an ONNX model between them is judged.
    - `references`: for each plugin's operator, a `function(*arrays, **attributes)`; or a Python file that has them.

    A PyTorch model is a module, an ExportedProgram or a `.pt2` file. It takes `dynamic={"x": (min, opt, max)}` in
    shapes, and Torch-TensorRT's `compile_options`. A module also takes `precision`, and its other arguments.

    It also takes `known`, `path`, `workers`, `depth`, `edition`, `plugins`, `timeout`, `arch` and `builder`.
    """
    options = audit_options(keywords)
    path, workers, known = (keywords.pop(name, None) for name in ("path", "workers", "known"))
    given = {"dims": dims, "against": against, "max_error": max_error, "references": references}
    request = audit_request(model, keywords | given, tensors)
    with progress_line(request.case.op, progress) as watch:
        work = model_work(request, options, watch)
        table = execute(work, options, path, workers, watch, None, read_known(known, vocabulary_of_work(work)))
    return Audit(Run(table, work.code))


def fix(
    model: ModelSource,
    output: PathLike | None = None,
    *,
    precision: str | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    tensors: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    against: ModelSource | None = None,
    max_error: float | None = None,
    references: References | PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **keywords: Any,
) -> Fix:
    """Rewrite what TensorRT refuses or gets wrong in a copy of a model, and audit the copy against the original.

    `precision`, "fp16" or "bf16", also casts as much as stays within the error. The copy is written to `output`
    whatever its audit finds. Without `overwrite`, that replaces only an earlier fix of the same model.
    For a PyTorch model, the result's `compile_options` keep the faulty ops in PyTorch.
    The other arguments are those of `audit`; `path` keeps the copy's audit, and may be the original's run file.
    """
    options = audit_options(keywords)
    path, workers, known = (keywords.pop(name, None) for name in ("path", "workers", "known"))
    given = {"dims": dims, "against": against, "max_error": max_error, "references": references}
    request = audit_request(model, keywords | given, tensors)
    fixer = Fixer(request, output, precision, overwrite)
    with progress_line(request.case.op, progress) as watch:
        store = fixer.run(options, path, workers, known, watch)
    return Fix(fixer.copy, fixer.output, Audit(Run(read_table(store), request.code)))


def conformance(front_end: str = "onnx", *, sample: int | None = None, **keywords: Any) -> Run:
    """Judge the node cases of the installed onnx package against the outputs that it gives for them.

    With "torch", judge the sample calls of PyTorch's own tests: all of them, or a `sample` for each function.
    """
    return _scan(lambda rest: collections.conformance(front_end, rest, sample), keywords)


def atlas(
    ops: Sequence[str] | None = None,
    *,
    sample: int = collections.ATLAS_SAMPLE,
    sample_seed: int = 0,
    **keywords: Any,
) -> Run:
    """Scan `sample` cases of every default grid, or of those of `ops`, across the float precisions.

    PyTorch's functions are left out unless they are named; "torch" names them all.
    """
    return _scan(lambda rest: collections.atlas(ops, rest, sample, sample_seed), keywords)


def load(path: PathLike, converters: Iterable[Callable[..., Any]] = ()) -> Run:
    """Open a run file. This needs no TensorRT, and executes nothing that the file holds.

    To shrink or replay the cases of a converter function, of a PyTorch function or module, or of a model with
    `references`, give those functions in `converters`.
    """
    given, table = list(converters), read_table(Store(path))
    return Run(table, UserCode()).with_code(given)


def default_grid(op: str, *, latency: bool = False) -> dict[str, list[Any]]:
    """The grid that `scan(op)` takes. Extend it with `default_grid(op) | {"precision": [...]}`.

    With `latency`, a grid at the sizes of real models, for convolutions, products, pools and normalisations.
    """
    usual = registry.get_op(op).default_grid
    return copy.deepcopy(latency_grid(op) if latency else usual)


def bisect(
    op: str | Callable[..., Any], axis: str | Callable[[int], Mapping[str, Any]], low: int, high: int, **keywords: Any
) -> list[Result]:
    """The two neighbouring cases between which an integer parameter starts or stops failing, the lower first.

    `axis` names the parameter, or is a function from the integer to keywords, such as
    `lambda n: {"kernel_shape": [n, n]}`.
    """

    def judge(value: int) -> Result:
        varied: Mapping[str, Any] = axis(value) if callable(axis) else {axis: value}
        return check(op, **keywords | dict(varied))

    return [result for _, result in shrink.bisect(judge, low, high)]


def define_op(
    name: str,
    axes: Mapping[str, Sequence[Any]],
    *,
    inputs: Sequence[str] | Callable[..., Any] = ("x",),
    constants: Sequence[str] = (),
    valid: Callable[..., Any] | None = None,
    lower: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
) -> None:
    """Declare an op, to check and scan by name and to pick in the lab. Declaring it again replaces it.

    - `axes`: the values of each attribute and of `input_shape`, the default first.
    - `inputs`: their names, if all have `input_shape`, or a function from attrs to a dict of shapes.
    - `valid(shapes, attrs)`: returns False or a reason for a config that is not valid.
    - `lower(graph, attrs)`: adds ONNX nodes with `graph.node` and `graph.constant`, and returns the output.
    - `reference(inputs, attrs)`: the outputs in NumPy, in place of `lower`. The op then needs a converter function.
    """
    names = inputs if callable(inputs) else list(inputs)
    registry.define(name, plain(dict(axes)), names, list(constants), valid, lower, reference)
