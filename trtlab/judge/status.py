"""The statuses of a case."""

# Worst first: the order in which a heatmap cell picks among its cases.
STATUSES = (
    "crashed",
    "timeout",
    "mismatch",
    "wrong_shape",
    "run_failed",
    "build_failed",
    "rejected",
    "unchecked",
    "disputed",
    "passed",
    "invalid",
)
FAILURES = frozenset(STATUSES[: STATUSES.index("unchecked")])
SILENT_FAULTS = frozenset({"mismatch", "wrong_shape"})
# Pictures and counts show a failure that a known issue covers as "known".
SHOWN_STATUSES = (*STATUSES[: len(FAILURES)], "known", *STATUSES[len(FAILURES) :])
