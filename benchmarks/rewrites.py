"""Both proofs of every rewrite, on its op's whole grid at depth convert. Name ops to take only those."""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rewrite_proofs import GRIDS, differences_in_the_reference, through_tensorrt

WHOLE = 1_000_000
OTHER_FORMS = 2000  # a sample across opsets and types


def main():
    totals = Counter()
    for op in sys.argv[1:] or GRIDS:
        rewritten, differing = differences_in_the_reference(op, WHOLE)
        in_other_forms = differences_in_the_reference(op, OTHER_FORMS, is_across_forms=True)
        rewritten, differing = rewritten + in_other_forms[0], differing + in_other_forms[1]
        run = through_tensorrt(op, WHOLE, "convert")
        counts = Counter(run.frame.status, rewritten=rewritten, differing=len(differing))
        del counts["invalid"]
        totals += counts
        print(op, dict(counts), *differing[:2], *([run.explain()] if run.failures else []), flush=True)
    print("In all:", dict(totals))


if __name__ == "__main__":
    main()
