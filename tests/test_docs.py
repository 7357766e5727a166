"""The manual's examples, commands, links and findings. Those that need PyTorch are under torch_front_end."""

import os
import re
import signal
import subprocess
import sys
import tomllib

import pytest
from jupyter import private_jupyter
from manual import EXAMPLE, PAGES, ROOT, follow, stock

import trtlab
from trtlab.cli import main
from trtlab.cli.arguments import parser
from trtlab.examples import RECORDED_RUN

TEXT = "\n".join(page.read_text() for page in PAGES)
WITH_EXAMPLES = [page for page in PAGES if "torch" not in page.name and EXAMPLE.search(page.read_text())]
INLINE_COMMANDS = sorted(set(re.findall(r"`trtlab ([a-z][^`]*)`", TEXT)))
PLACEHOLDERS = {
    "MODEL.onnx": "model.onnx",
    "MODEL...": "model.onnx",
    "RUN": "run.trtlab",
    "OLD": "run.trtlab",
    "OTHER...": "other.trtlab",
    "NEW": "other.trtlab",
    "N": "2",
    "NAME": "Trilu",
    "OP": "Trilu",
    r"OP\|SPEC.toml": "Trilu",
    "NAME=VALUE": "upper=1",
    "NAME=VALUES": "upper=0,1",
}
# Another test runs each of these whole: they serve until they are stopped, or take long.
RUN_ELSEWHERE = ("lab", "selftest", "gpu-trial", "conformance")


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
@pytest.mark.sweep(every=6)
def test_a_page_can_be_followed_and_shows_real_output(page, tmp_path):
    assert follow(page, tmp_path) > 0


@pytest.mark.parametrize("command", INLINE_COMMANDS)
@pytest.mark.sweep(every=5)
def test_a_command_in_the_text_runs(command, here, capsys):
    name, *words = [PLACEHOLDERS.get(word, word) for word in re.sub(r"[][]", "", command).split()]
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert {word for word in words if word.startswith("-")} <= set(re.split(r"[][\s,]+", capsys.readouterr().out))
    is_only_named = name in ("audit", "fix", "diff") and not {"model.onnx", "run.trtlab"} & set(words)
    if is_only_named or name in RUN_ELSEWHERE or "torch" in words:
        return
    stock(here)
    trtlab.scan("Trilu", {"upper": [None, 1]}, path="run.trtlab").save("other.trtlab")
    shortened = {"atlas": ["Trilu"], "scan": [] if "model.onnx" in words else ["--sample", "1"]}
    meets_the_faulty_trilu = name in ("atlas", "refine", "replay")
    assert main([name, *words, *shortened.get(name, [])]) == (1 if meets_the_faulty_trilu else 0)


def test_every_command_is_in_the_table():
    listed = re.findall(r"`trtlab ([\w-]+)", (ROOT / "docs/api.md").read_text())
    assert set(re.findall(r"^    ([a-z][\w-]+)", parser().format_help(), re.M)) <= set(listed)


def make(*arguments):
    """In the environment of the tests, which stands for the one that make would install."""
    return ["make", "-f", ROOT / "Makefile", "-o", "install", f"VENV={sys.prefix}", *arguments]


@pytest.mark.exhaustive
def test_make_demo_writes_a_report_a_map_and_tests(here):
    subprocess.run(make("demo"), check=True, capture_output=True)
    assert {path.suffix for path in (here / "demo").rglob("*.*")} >= {".trtlab", ".html", ".png", ".py"}


def test_make_lab_serves_the_tour(here):
    env = private_jupyter(here / "jupyter") | {"BROWSER": "true"}
    with subprocess.Popen(make("lab"), env=env, stderr=subprocess.PIPE, text=True, start_new_session=True) as lab:
        try:
            assert any("http://127.0.0.1" in line for line in lab.stderr)
        finally:
            os.killpg(lab.pid, signal.SIGKILL)
    assert (here / "trtlab-notebooks/01-tour.ipynb").is_file()


@pytest.mark.parametrize("target", sorted(set(re.findall(r"(?:`|^)make ([a-z-]+)(?:`|  )", TEXT, re.M))))
def test_a_make_target_calls_only_scripts_that_exist(target):
    planned = subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True, text=True)
    assert [script for script in re.findall(r" (\S+/\w+\.py)", planned.stdout) if not (ROOT / script).is_file()] == []


def test_the_extras_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = set(re.findall(r'(?:"\.|`trtlab)\[([\w-]+)\]', TEXT))
    assert named == extras.keys() - {"dev"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_architecture_page_quotes_the_source():
    source = " ".join(" ".join(path.read_text().split()) for path in (ROOT / "trtlab").rglob("*.py"))
    blocks = re.findall(r"^```py\n(.*?)^```", TEXT, re.S | re.M)
    quotes = [" ".join(quote.split()) for block in blocks for quote in block.split("\n\n")]
    assert quotes
    assert [quote for quote in quotes if quote not in source] == []


def test_the_recorded_run_has_latencies():
    run = trtlab.load(RECORDED_RUN)
    assert (run.failures, run.table.counts["known"]) == ([], 9)
    frame = run.frame
    assert set(frame.depth) == {"run"}
    assert (frame.latency > 0).all()
