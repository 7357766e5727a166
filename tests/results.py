def rows(run):
    """Where its results lie in its file. A case that is judged again keeps its number, and gets another row."""
    return [outcome.row for outcome in run.table.outcomes]
