"""Both proofs of every rewrite, on its op's whole grid. Give a number to build a sample of that many cases each."""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rewrite_proofs import GRIDS, differences_in_the_reference, through_tensorrt

WHOLE = 1_000_000


def main():
    sample, depth = (int(sys.argv[1]), "build") if sys.argv[1:] else (WHOLE, "convert")
    totals = Counter()
    for op in GRIDS:
        rewritten, differing = differences_in_the_reference(op, sample)
        run = through_tensorrt(op, sample, depth)
        counts = Counter(run.frame.status, rewritten=rewritten, differing=len(differing))
        del counts["invalid"]
        totals += counts
        print(op, dict(counts), *differing[:2], *([run.explain()] if run.failures else []), flush=True)
    print(f"At depth {depth}:", dict(totals))


if __name__ == "__main__":
    main()
