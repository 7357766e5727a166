"""The commands and their flags."""

import json
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from trtlab.version import __version__

_INPUTS = "real inputs: .npz, .npy, .safetensors, .pt, Polygraphy's .json, or a folder of ONNX test data"


def _machine(command: ArgumentParser) -> None:
    command.add_argument("--depth", help="convert, build or run (default: the deepest that this machine allows)")
    command.add_argument("--edition", help="rtx or tensorrt")
    command.add_argument("--driver", help="cuda-bindings or pycuda")
    command.add_argument(
        "--plugins",
        action="append",
        metavar="FILE",
        help="a library for classic TensorRT, or a .py file of Torch-TensorRT converters",
    )
    command.add_argument("--timeout", type=float, metavar="SECONDS", help="for each case, or step of an audit")


def _judging(command: ArgumentParser) -> None:
    _machine(command)
    command.add_argument("--timing-budget", type=float, metavar="SECONDS", help="for each latency, at most")
    command.add_argument("--rtol", type=float)
    command.add_argument("--atol", type=float)


def _with_data(command: ArgumentParser) -> None:
    command.add_argument("--with-data", action="store_true", help="put your inputs, weights and source into the report")


def _min_coverage(command: ArgumentParser) -> None:
    command.add_argument(
        "--min-coverage", type=_percent, metavar="PERCENT", help="exit with 1 if less of a Python converter has run"
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _percent(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 <= value <= 100:
        raise ArgumentTypeError(f"must be from 0 to 100, not {text}")
    return value


def _workers(command: ArgumentParser) -> None:
    command.add_argument("--workers", type=int)
    command.add_argument("--scheduler", dest="client", metavar="ADDRESS", help="run on this Dask scheduler")
    command.add_argument("--report", metavar="FILE.html", help="also write a report")
    _with_data(command)
    _min_coverage(command)


def _scanning(command: ArgumentParser) -> None:
    _judging(command)
    command.set_defaults(resumes=True)
    command.add_argument("-o", "--output", metavar="RUN", help="the run file; the same command resumes it")
    command.add_argument("--baseline", action="store_true", default=None, help="also time ONNX Runtime on the CPU")
    command.add_argument(
        "--screen", action="store_true", default=None, help="let cases share engines, for the same statuses sooner"
    )
    _workers(command)


def _sampling(command: ArgumentParser) -> None:
    command.add_argument("--sample", type=int, metavar="N")
    command.add_argument("--sample-seed", type=int, metavar="SEED")


def _model_inputs(command: ArgumentParser) -> None:
    command.add_argument("--dims", default="", metavar="NAME=SIZE,...", help="sizes of a model's symbolic dimensions")
    command.add_argument("--inputs", action="append", default=[], metavar="FILE", help=_INPUTS)
    _references(command)


def _references(command: ArgumentParser) -> None:
    command.add_argument("--references", metavar="FILE.py", help="functions that say what a model's plugins compute")


def _strict(command: ArgumentParser) -> None:
    command.add_argument("--strict", action="store_true", help="also exit with 1 if anything is unchecked")


def _decomposable(command: ArgumentParser) -> None:
    command.add_argument("--decomposable", action="store_true", help="let Attention build without a fused kernel")


def _known(command: ArgumentParser) -> None:
    command.add_argument("--known", metavar="FILE.toml", help="known issues, which don't count as failures")


def _auditing(command: ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL.onnx|MODEL.pt2")
    command.add_argument(
        "--dims",
        action="append",
        default=[],
        metavar="NAME=SIZES,...",
        help="the sizes that will be served, each as n, min:max or min:opt:max",
    )
    command.add_argument(
        "--inputs", action="append", default=[], metavar="FILE", help=f"{_INPUTS}; give it for each set"
    )
    for corner, also in (("min", ()), ("opt", ("--shapes",)), ("max", ())):
        shared: dict[str, Any] = {"dest": f"{corner}_shapes", "default": [], "metavar": "INPUT:SHAPE"}
        command.add_argument(f"--{corner}Shapes", *also, action="append", help="as trtexec takes it", **shared)
        command.add_argument(f"--trt-{corner}-shapes", action="extend", nargs="+", help="as Polygraphy does", **shared)
    command.add_argument("--against", metavar="MODEL.onnx", help="the truth (default: the given model in fp32)")
    for name in ("start", "end"):
        command.add_argument(
            f"--{name}", action="extend", type=_names, metavar="TENSOR,...", help=f"take only the part with this {name}"
        )
    command.add_argument(
        "--compile-options", type=json.loads, metavar="JSON", help="for a .pt2 file: Torch-TensorRT's own"
    )
    command.add_argument("--max-error", type=float, metavar="E", help="the relative L2 error that an output may have")
    command.add_argument("--json", action="store_true", help="print one object with status and findings")
    command.add_argument("--report", metavar="FILE.html", help="also write a report")
    command.add_argument("--junit", metavar="FILE.xml", help="also write JUnit XML")
    command.add_argument("--arch", help="the GPU architecture to build for, such as sm86")
    command.add_argument("--workers", type=int)
    for group in (_references, _with_data, _known, _decomposable, _machine):
        group(command)


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="trtlab",
        description="Find out what TensorRT does with an operator.",
        epilog="Exit status: 0 no failure, 1 failures found, 2 bad usage or input, 3 a bug in trtlab.",
    )
    root.add_argument("--version", action="version", version=f"trtlab {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, *groups: Any) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        for group in groups:
            group(command)
        return command

    lab = add("lab", "open JupyterLab on a copy of the notebooks")
    lab.add_argument("folder", nargs="?", default="trtlab-notebooks")
    lab.add_argument("--no-browser", action="store_true")
    lab.add_argument("--port", type=int)
    lab.add_argument("--notebook", default="01", metavar="NAME", help="the one to open (default: the tour)")
    audit = add("audit", "judge a whole model as it will be served; exits with 0 only if it passes", _auditing)
    audit.set_defaults(run=None)
    audit.add_argument("-o", "--output", metavar="RUN", help="keep the audit and its nodes as a run file")
    fix = add("fix", "write a copy of a model that TensorRT gets right; exits with 0 only if that passes", _auditing)
    fix.add_argument("-o", "--output", required=True, metavar="FILE.onnx")
    fix.add_argument("--precision", help="fp16 or bf16: also cast as much as stays within the error")
    fix.add_argument("--overwrite", action="store_true", help="also replace a file that is no fix of this model")
    fix.add_argument("--run", metavar="RUN", help="keep the copy's audit in this run file, which may be the original's")
    check = add(
        "check", "give each ONNX model, or one case of an op, its verdict in one line", _judging, _model_inputs, _strict
    )
    _decomposable(check)
    check.add_argument("models", nargs="+", metavar="MODEL.onnx|OP")
    check.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a parameter of the op")
    check.add_argument("--json", action="store_true", help="JSON Lines with file, status, message and depth")
    scan = add("scan", "scan an op's grid, a spec, or a model's nodes", _scanning, _sampling, _model_inputs, _known)
    _strict(scan)
    _decomposable(scan)
    scan.add_argument("subject", metavar="OP|SPEC.toml|MODEL.onnx")
    scan.add_argument("--latency", action="store_true", help="take the op's grid at the sizes of real models")
    scan.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="one value fixes a parameter, several make an axis",
    )
    conformance = add("conformance", "judge ONNX's own node cases, or PyTorch's sample calls", _scanning, _known)
    conformance.add_argument("front_end", nargs="?", default="onnx", choices=["onnx", "torch"])
    conformance.add_argument("--sample", type=int, metavar="N", help="for torch: at most N calls of each function")
    atlas = add("atlas", "scan every default grid across the precisions", _scanning, _sampling, _known)
    atlas.add_argument("ops", nargs="*", metavar="OP", help="only these; torch stands for all of PyTorch's")
    atlas.add_argument("--summary", metavar="FILE.csv", help="also write the counts by op and precision")
    add("replay", "judge a run's cases again under this TensorRT", _scanning).add_argument("run", metavar="RUN")
    refine = add("refine", "scan more cases into a run, where its rules are uncertain or its map is mixed")
    refine.add_argument("run", metavar="RUN")
    refine.add_argument("count", type=int, metavar="N")
    _workers(refine)
    explain = add("explain", "give each cause of failure a title, a short rule and an example", _known, _min_coverage)
    explain.add_argument("run", metavar="RUN")
    explain.add_argument("--as-known", nargs="*", metavar="LETTER", help="print these causes, or all, as known issues")
    export = add("export", "write a run's failures as pytest files", _known)
    export.add_argument("run", metavar="RUN")
    export.add_argument("-o", "--output", required=True, metavar="DIR")
    export.add_argument("--cases", type=int, nargs="+", metavar="ID", help="these cases, failing or not")
    export.add_argument("--per-cause", type=int, metavar="N", help="at most N cases of each cause")
    export.add_argument("--shrink", action="store_true", help="the simplest case of each cause")
    export.add_argument("--xfail", action="store_true", help="mark failures as strictly expected")
    export.add_argument("--kernels", action="store_true", help="also assert the fusion that was seen")
    export.add_argument("--standalone", action="store_true", help="tests that need no trtlab, for a bug report")
    export.add_argument("--cover", action="store_true", help="also passing cases that keep a converter's coverage")
    export.add_argument("--overwrite", action="store_true")
    report = add("report", "write a run as one offline HTML file", _known, _with_data)
    report.add_argument("run", metavar="RUN")
    report.add_argument("-o", "--output", required=True, metavar="FILE.html")
    for name in ("x", "y"):
        report.add_argument(f"--{name}", type=lambda text: text.split(","), metavar="AXIS[,AXIS]", help="several nest")
    report.add_argument("--facet", metavar="AXIS")
    diff = add("diff", "show what changed between two runs; exits with 1 if a case newly fails", _with_data)
    diff.add_argument("old", metavar="OLD", help="a run file, or FILE@N for that run after scan N of its history")
    diff.add_argument("new", metavar="NEW")
    diff.add_argument("-o", "--output", metavar="FILE.html", help="also write a report")
    add("history", "list the scans and audits that a run file holds").add_argument("run", metavar="RUN")
    merge = add("merge", "take the notes of other copies of a run into it")
    merge.add_argument("run", metavar="RUN")
    merge.add_argument("others", nargs="+", metavar="OTHER")
    add("ops", "list the ops, or one op's parameters and known faults").add_argument("op", nargs="?")
    selftest = add("selftest", "try each thing that trtlab does with a GPU; exits with 1 if one fails")
    selftest.add_argument("checks", nargs="*", metavar="CHECK", help="only these")
    selftest.add_argument("-o", "--output", default="trtlab-selftest.json", metavar="FILE.json")
    selftest.add_argument("--edition", help="rtx or tensorrt")
    trial = add("gpu-trial", "run the self-test, time and repeat two maps, and set engines against their layers")
    trial.add_argument("models", nargs="*", metavar="MODEL.onnx|FOLDER", help="also audit these, and fp16 copies")
    trial.add_argument("-o", "--output", default="trtlab-gpu-trial", metavar="DIR", help="the same command resumes it")
    trial.add_argument("--minutes", type=float, default=25, help="the time limit (default: 25)")
    trial.add_argument("--depth", default="run", choices=["build", "run"], help="build rehearses it without a GPU")
    trial.add_argument("--edition", help="rtx or tensorrt")
    trial.add_argument("--ops", nargs="+", default=[], metavar="OP", help="only these in the atlas")
    trial.add_argument("--sample", type=int, metavar="N", help="at most N cases of each op")
    trial.set_defaults(resumes=True)
    add("doctor", "say what this machine can do, and how to get further")
    return root
