"""The public calls and classes. The lab and the command line get at runs, ops and workers only through these.

The manual names those that are promised to users. The others may change with the lab.
"""

from trtlab.analysis.causes import Cause, causes_of
from trtlab.analysis.coverage import FileCoverage, coverage_of
from trtlab.analysis.diff import CaseChange, RunComparison
from trtlab.analysis.explain import ExplainedCause, explain
from trtlab.analysis.review import Review
from trtlab.api.audits import Audit, Fix
from trtlab.api.calls import (
    atlas,
    audit,
    bisect,
    check,
    conformance,
    default_grid,
    define_op,
    fix,
    load,
    scan,
    scan_model,
)
from trtlab.api.diff import Diff
from trtlab.api.doctor import diagnose
from trtlab.api.faults import known_faults
from trtlab.api.gpu_trial.runner import run_gpu_trial
from trtlab.api.jobs import FixJob, Job, Order, ScanSettings, cancel_job, job_under_way
from trtlab.api.plans import (
    Plan,
    plan_atlas,
    plan_grid,
    plan_model,
    plan_refinement,
    plan_replay,
    prepare_fix,
    title_of_model,
)
from trtlab.api.result import Result
from trtlab.api.run import Run
from trtlab.api.saved import Saved, glance
from trtlab.api.selftest.runner import run_selftest
from trtlab.execution.scans.preview import Preview, preview
from trtlab.execution.scans.request import DEFAULT_GRID_SAMPLE, Request, grid_size, make_request
from trtlab.execution.scans.spec import read_spec
from trtlab.frontends.input_files import INPUT_SUFFIXES, read_inputs
from trtlab.frontends.registry import (
    converter_names,
    find_op,
    get_op,
    import_torch_tensorrt,
    is_model,
    is_only_a_model,
    is_users_op,
    op_names,
    takes_functions,
    tools_title,
)
from trtlab.store.known import KnownIssue
from trtlab.store.notes import TRIAGE_MARKS, Note, check_note
from trtlab.store.run_file import Store
from trtlab.store.scan import Scope
from trtlab.store.table import LINE, Table

__all__ = [
    "DEFAULT_GRID_SAMPLE",
    "INPUT_SUFFIXES",
    "LINE",
    "TRIAGE_MARKS",
    "Audit",
    "CaseChange",
    "Cause",
    "Diff",
    "ExplainedCause",
    "FileCoverage",
    "Fix",
    "FixJob",
    "Job",
    "KnownIssue",
    "Note",
    "Order",
    "Plan",
    "Preview",
    "Request",
    "Result",
    "Review",
    "Run",
    "RunComparison",
    "Saved",
    "ScanSettings",
    "Scope",
    "Store",
    "Table",
    "atlas",
    "audit",
    "bisect",
    "cancel_job",
    "causes_of",
    "check",
    "check_note",
    "conformance",
    "converter_names",
    "coverage_of",
    "default_grid",
    "define_op",
    "diagnose",
    "explain",
    "find_op",
    "fix",
    "get_op",
    "glance",
    "grid_size",
    "import_torch_tensorrt",
    "is_model",
    "is_only_a_model",
    "is_users_op",
    "job_under_way",
    "known_faults",
    "load",
    "make_request",
    "op_names",
    "plan_atlas",
    "plan_grid",
    "plan_model",
    "plan_refinement",
    "plan_replay",
    "prepare_fix",
    "preview",
    "read_inputs",
    "read_spec",
    "run_gpu_trial",
    "run_selftest",
    "scan",
    "scan_model",
    "takes_functions",
    "title_of_model",
    "tools_title",
]
