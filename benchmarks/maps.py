"""How well default maps and causes set faults apart, what `refine` saves, and what choosing them costs."""

import argparse
import itertools
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import trtlab
from trtlab.analysis.causes import causes_of
from trtlab.present.maps.mapping import Mapper, MapRequest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted import FAULTS, twins, with_both

OPS = ("ConvTranspose", "MaxPool", "AveragePool", "Resize", "ReduceL2", "LpPool", "Clip", "GroupNormalization", "LSTM")
PLANTED_SAMPLE = 300
STEP, MOST = 10, 200


def scan(op, sample, seed, **keywords):
    return trtlab.scan(op, sample=sample, sample_seed=seed, depth="convert", progress=False, **keywords)


def purity(seed):
    shares = []
    for op in OPS:
        heatmap = Mapper(scan(op, 500, seed).table, MapRequest()).heatmap()
        groups = [cell.cases for cell in heatmap.cells.values()]
        pure = sum(len(cases) for cases in groups if len({case.status for case in cases}) == 1)
        shares.append(pure / sum(map(len, groups)))
        print(f"{op}: {shares[-1]:.0%} in {len(heatmap.x.keys) * len(heatmap.y.keys)} cells", flush=True)
    print(f"cases in cells of a single status, median: {statistics.median(shares):.0%}")


def letters(run):
    """The cause of each failing case, by what the case is apart from its converter."""
    by_case = causes_of(run.table).by_case
    return {repr(case.config | {"converter": None}): by_case[case.id].letter for case in run.table.failures}


def are_told_apart(first, second):
    """Nine in ten of the cases that only one fault breaks lie in causes which that fault dominates."""
    return all(
        sum(count for letter, count in own.items() if count > other[letter]) >= 0.9 * own.total()
        for own, other in ((first, second), (second, first))
    )


def planted(seed):
    alone, whole = {}, 0
    for name in FAULTS:
        op, faulty, _ = twins(name)
        run = scan(op, PLANTED_SAMPLE, seed, converter=faulty)
        alone[name] = letters(run).keys()
        whole += run.causes.status.is_unique
    print(f"one planted fault is one cause for each status that it gives: {whole} of {len(FAULTS)}", flush=True)
    outcomes = Counter()
    for first, second in itertools.combinations(FAULTS, 2):
        if first.split()[0] != second.split()[0]:
            continue
        op, both = with_both(first, second)
        found = letters(scan(op, PLANTED_SAMPLE, seed, converter=both))
        only = [
            Counter(found[case] for case in (alone[own] - alone[other]) & found.keys())
            for own, other in ((first, second), (second, first))
        ]
        outcome = "nested" if not all(only) else "apart" if are_told_apart(*only) else "merged"
        outcomes[outcome] += 1
        if outcome == "merged":
            print(f"  not told apart: {first}; {second}", flush=True)
    print(
        f"two planted faults told apart: {outcomes['apart']} of {outcomes['apart'] + outcomes['merged']}; "
        f"in {outcomes['nested']} more pairs, one fault breaks no case that the other spares"
    )


def is_exact(run, truth):
    rules = [cause.rule for cause in causes_of(run.table)]
    return all(
        any(rule.holds_for(case.config) for rule in rules) == (case.status != "passed")
        for case in truth.table.outcomes
        if case.status in ("passed", "mismatch", "wrong_shape", "rejected")
    )


def cases_until_exact(first, grow, truth):
    run = first
    while not is_exact(run, truth) and len(run) < MOST:
        run = grow(run)
    return len(run)


def cases_needed(op, seed, **keywords):
    """By each way, from three starts. Nothing for a subject that has no exact rules, or too small a grid."""
    truth = scan(op, 600, seed, **keywords)
    if len(truth) < MOST or not is_exact(truth, truth):
        return
    for start in range(seed + 1, seed + 4):
        yield (
            cases_until_exact(scan(op, STEP, start, **keywords), lambda run: run.refine(STEP, progress=False), truth),
            cases_until_exact(
                scan(op, STEP, start, **keywords),
                lambda run, start=start: scan(op, len(run) + STEP, start, **keywords),
                truth,
            ),
        )


def refining(seed):
    subjects = {
        "planted faults": [cases_needed(op, seed, converter=faulty) for op, faulty, _ in map(twins, FAULTS)],
        "the parser's faults": [cases_needed(op, seed) for op in OPS],
    }
    for subject, trials in subjects.items():
        needed = list(itertools.chain.from_iterable(trials))
        for way, counts in zip(("refine", "plain sampling"), zip(*needed, strict=True), strict=True):
            print(
                f"{subject}, {way}: a mean of {statistics.mean(counts):.0f} cases for exact rules in "
                f"{len(counts)} trials; {sum(count >= MOST for count in counts)} stopped at {MOST}",
                flush=True,
            )


def speed(seed):
    for op in ("ConvTranspose", "LpPool", "Resize"):
        table = scan(op, 10_000, seed, grid=trtlab.default_grid(op) | {"data_seed": range(8)}).table
        began = time.perf_counter()
        x, y, _ = Mapper(table, MapRequest()).sides
        seconds = time.perf_counter() - began
        print(
            f"{op}, {len(table.outcomes):,} cases: {len(causes_of(table))} causes, {len(x + y)} axes, {seconds:.2f} s"
        )


def main():
    parts = {part.__name__: part for part in (purity, planted, refining, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.seed)


if __name__ == "__main__":
    main()
