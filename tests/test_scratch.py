"""Temporary files, which may hold a user's model."""

import os
import subprocess
import sys

SCAN = "import trtlab; run = trtlab.scan('Relu', sample=1, depth='convert', progress=False); print(flush=True); input()"


def scanning(folder):
    process = subprocess.Popen(
        [sys.executable, "-c", SCAN], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": folder}
    )
    assert process.stdout.readline()
    return process


def test_what_a_killed_process_left_is_removed_by_the_next_and_a_living_ones_is_not(tmp_path):
    def runs():
        return set(tmp_path.glob("*/*.trtlab"))

    with scanning(tmp_path) as living:
        (kept,) = runs()
        with scanning(tmp_path) as killed:
            killed.kill()
        (left,) = runs() - {kept}
        for lock in tmp_path.glob("*/lock"):
            os.utime(lock, (0, 0))
        with scanning(tmp_path) as following:
            assert (kept.exists(), left.exists()) == (True, False)
            following.communicate(b"\n")
        living.communicate(b"\n")
    assert not list(tmp_path.glob("trtlab-*"))
