"""The atlas screened and not, in one run: the time of each, and whether any verdict differs."""

import argparse
import json
import statistics
import sys
import time

import trtlab
from trtlab.execution.scans.collections import ATLAS_SAMPLE, atlas_ops

# With --variants, each op's default grid is also crossed with these.
VARIANTS = {
    "precision": ["fp32", "tf32", "fp16", "bf16", "int8", "fp8"],
    "dynamic": [False, True],
}
# Each op takes one pair. Cases share an engine only at one arch, so with all six at once hardly any would.
ARCHS = [["sm75", "sm120"], ["sm80", "sm89"], ["sm86", "sm121"]]


def scan(op, arguments, screen):
    """Of all ops where `op` is None."""
    options = {"sample": arguments.sample, "sample_seed": arguments.seed, "depth": "build", "progress": False}
    began = time.perf_counter()
    if arguments.variants:
        archs = ARCHS[(atlas_ops([]).index(op) + arguments.seed) % len(ARCHS)]
        run = trtlab.scan(op, trtlab.default_grid(op) | VARIANTS | {"arch": archs}, screen=screen, **options)
    else:
        run = trtlab.atlas([op] if op else arguments.ops, screen=screen, **options)
    return run, time.perf_counter() - began


def verdicts(run):
    """A message may hold the builder's running numbers, which a signature leaves out."""
    return {
        (outcome.op, json.dumps(outcome.config, sort_keys=True)): (
            outcome.status,
            outcome.verdict.signature,
            outcome.error,
        )
        for outcome in run.table.outcomes
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--sample", type=int, default=ATLAS_SAMPLE)
    parser.add_argument("--seed", type=int, default=0)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--whole", action="store_true", help="as one scan, and not op by op")
    how.add_argument("--variants", action="store_true", help="across dynamic shapes, every precision and arch")
    arguments = parser.parse_args()
    trtlab.atlas(["Relu", "Conv"], sample=20, progress=False)  # warm workers
    seconds, cases, screened, refused, differing = {}, 0, 0, 0, 0
    ops = [None] if arguments.whole else atlas_ops(arguments.ops)
    for op in ops:
        # A shared machine's speed drifts, so the screened scan is timed on both sides of the ordinary one.
        (run, before), (ordinary, slow), (_, after) = (scan(op, arguments, screen) for screen in (True, False, True))
        quick = (before + after) / 2
        expected, found = verdicts(ordinary), verdicts(run)
        for config in expected.keys() | found.keys():
            if repr(expected.get(config)) != repr(found.get(config)):
                differing += 1
                print(f"DIFFERS {config}: {expected.get(config)} alone, {found.get(config)} screened")
        seconds[op] = (slow, quick)
        shared, failed = run.frame.screened.sum(), (ordinary.frame.status == "build_failed").sum()
        cases, screened, refused = cases + len(run), screened + shared, refused + failed
        if op:
            print(f"{op}: {len(run)} cases, {shared} screened, {failed} don't build, {slow:.2f} s, {quick:.2f} s")
    slow, quick = map(sum, zip(*seconds.values(), strict=True))
    print(f"{cases} cases, {screened} screened, {refused} don't build, {differing} verdicts differ")
    print(f"ordinary {slow:.0f} s, screened {quick:.0f} s: {slow / quick:.2f}x")
    if not arguments.whole:
        gains = {op: slow / quick for op, (slow, quick) in seconds.items()}
        print(f"median gain of an op: {statistics.median(gains.values()):.2f}x")
        print("least gain:", ", ".join(f"{op} {gains[op]:.2f}x" for op in sorted(gains, key=gains.get)[:8]))
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
