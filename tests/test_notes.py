import itertools
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from test_models import model

import trtlab
from trtlab.cli import main

pytestmark = pytest.mark.usefixtures("here")
RELEASED = Path(__file__).parent / "data/released/notes.trtlab"


def texts(run):
    return sorted(run.notes.text)


def test_a_note_is_listed_edited_and_deleted(deconv_run):
    run = deconv_run.save("run.trtlab")
    run.note(run.failures[0], "two\nlines", mark="bug", author="Ada")
    (note,) = run.notes.index
    run.edit_note(note, "a secret", author="Ben")
    row = trtlab.load("run.trtlab").notes.loc[note]
    assert (row.case, row.author, row.editor, row.text, row.mark) == (run.failures[0], "Ada", "Ben", "a secret", "bug")
    assert abs(pd.Timestamp.now("UTC") - row.time) < pd.Timedelta(hours=1)
    run.delete_note(note)
    assert run.notes.empty
    assert b"a secret" not in run.path.read_bytes()
    with pytest.raises(trtlab.UsageError, match="no note"):
        run.edit_note(note, "again")
    with pytest.raises(trtlab.UsageError, match="the limit"):
        run.note(run.failures[0], "x" * 10**6)


def test_a_note_on_a_cause_stays_with_it_when_its_letter_changes():
    def scan(grid):
        return trtlab.scan("ConvTranspose", grid, strides=[2, 2], depth="build", path="run.trtlab")

    scan({"dilations": [None, [2, 2]]}).note("A", "a limit", mark="expected", author="Ada")
    run = scan({"dilations": [None, [2, 2]], "output_shape": [None, [8, 8]]})
    (letter,) = run.notes.cause
    assert (letter, run.causes.status[letter]) == ("B", "build_failed")
    table = pd.read_csv(run.to_csv("run.csv"))
    assert set(table.cause[table.authors == "Ada"]) == {"B"}
    Path("known.toml").write_text(run.marks_as_known())
    assert set(run.frame.cause[run.with_known("known.toml").failures]) == {"A"}


def test_a_note_on_a_node_that_is_gone_is_still_listed():
    def scan(middle):
        graph = f"g (float[3, 3] x) => (float[3, 3] y) {{ a = Relu(x) b = Neg(a) y = {middle}(b) }}"
        return trtlab.scan_model(model(graph), depth="convert", path="run.trtlab")

    run = scan("Trilu")
    run.note(run.failures[0], "mine")
    run = scan("Abs")
    assert [(row.case, row.former) for row in run.notes.itertuples()] == [(None, "Trilu Trilu_2")]
    assert "No longer in this run" in run.report("run.html").read_text()


def test_copies_agree_after_merging_in_any_order(deconv_run):
    rng, counter = random.Random(0), itertools.count()
    copies = [deconv_run.save(f"{name}.trtlab") for name in "abc"]
    standing = set()
    for _ in range(60):
        run, step, text = rng.choice(copies), rng.choice(["add", "edit", "delete", "merge"]), f"text {next(counter)}"
        if step == "merge":
            run.merge_notes(rng.choice(copies))
        elif step == "add" or run.notes.empty:
            run.note(rng.choice([*run.failures, "A"]), text)
            standing.add(text)
        else:
            note = rng.choice(list(run.notes.index))
            standing.discard(run.notes.text[note])
            if step == "edit":
                run.edit_note(note, text)
                standing.add(text)
            else:
                run.delete_note(note)
    for first, second in itertools.permutations(copies, 2):
        first.merge_notes(second.path)
    assert [texts(run) for run in copies] == [sorted(standing)] * 3
    assert [first.merge_notes(second) for first, second in itertools.permutations(copies, 2)] == [0] * 6


def test_format_1_copies_merge_without_doubling_what_they_share(capsys):
    mine, theirs = (trtlab.load(shutil.copy(RELEASED, name)) for name in ("mine.trtlab", "theirs.trtlab"))
    assert list(mine.notes[["author", "text", "mark"]].itertuples(index=False)) == [("tester", "seen in notes", "bug")]
    theirs.note(theirs.failures[1], "theirs")
    assert main(["merge", "mine.trtlab", "theirs.trtlab", str(RELEASED)]) == 0
    assert "theirs.trtlab: 1 new note taken in" in capsys.readouterr().out
    assert texts(mine) == ["seen in notes", "theirs"]
    assert main(["merge", "mine.trtlab", "missing.trtlab"]) == 2


def test_notes_on_other_cases_are_left_out_aloud(deconv_run):
    other = trtlab.scan("Abs", sample=1, depth="convert")
    other.note(other.frame.index[0], "elsewhere")
    run = deconv_run.save("run.trtlab")
    with pytest.warns(UserWarning, match="1 left out"):
        assert run.merge_notes(other) == 0
    assert run.notes.empty


def test_a_replay_and_a_copy_take_notes_and_known_issues(deconv_run):
    run = deconv_run.save("run.trtlab").with_known([{"reason": "TensorRT limit", "status": "build_failed"}])
    run.note("A", "mine")
    for path in (run.replay("replayed.trtlab").path, run.save("copy.trtlab").path):
        again = trtlab.load(path)
        assert (texts(again), len(again.failures)) == (["mine"], len(run.failures))


WRITER = """
import sys, trtlab
name, seeds = sys.argv[1], [int(seed) for seed in sys.argv[2:]]
for seed in seeds:
    run = trtlab.scan("Trilu", {"k": range(8)}, data_seed=seed, depth="convert", path="run.trtlab", workers=1)
    run.note(run.failures[0], f"{name} {seed}", author=name)
"""


def test_two_processes_scan_and_write_notes_into_one_file():
    seeds = {"Ada": "0 1 2 3 4 5", "Ben": "5 4 6 7 8 9"}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name, *own.split()]) for name, own in seeds.items()]
    assert [writer.wait(120) for writer in writers] == [0, 0]
    run = trtlab.load("run.trtlab")
    assert len(run) == len(set(zip(run.frame.k, run.frame.data_seed, strict=True))) == 80
    assert texts(run) == sorted(f"{name} {seed}" for name, own in seeds.items() for seed in own.split())
    assert run.notes.case.notna().all()
    with closing(sqlite3.connect("run.trtlab")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_an_edit_comes_back_whole_and_a_rival_edit_is_pointed_out(deconv_run, capsys):
    mine = deconv_run.save("mine.trtlab")
    mine.note(mine.frame.query("bias").index[0], "first")
    theirs, (note,) = mine.save("theirs.trtlab"), mine.notes.index
    theirs.edit_note(note, "second")
    mine.merge_notes(theirs.where(bias=False))
    assert texts(mine) == ["second"]
    for run, text in ((mine, "mine"), (theirs, "theirs")):
        run.edit_note(run.notes.index[0], text)
    main(["merge", "mine.trtlab", "theirs.trtlab"])
    assert "1 edited in both runs" in capsys.readouterr().out


def test_a_causes_note_does_not_excuse_a_new_fault_of_its_example():
    def scan(refused):
        def mine(network, inputs, attrs):
            if attrs["scale"] == refused:
                raise KeyError("new")
            return inputs["x"]

        return trtlab.scan("scale", {"scale": [2, 3, 4]}, converter=mine, depth="convert", path="run.trtlab")

    run = scan(None)
    run.note("A", "known", mark="expected")
    run = scan(run.frame.scale[run.causes.example["A"]])
    assert list(run.causes.status[run.notes.cause]) == ["mismatch"]
