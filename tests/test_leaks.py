"""What goes to others holds none of the user's inputs, weights and paths, unless they ask."""

import base64
import html
import re
from pathlib import Path

import numpy as np
import pytest
from test_audit import audit
from test_model_verdicts import with_weights

import trtlab
from trtlab.cli import main

HOME = "/home/some one/secret-project"
X = np.float32(np.random.default_rng(0).uniform(1, 9, (3, 3)))
WEIGHT = np.float32(np.random.default_rng(1).uniform(1, 9, (3, 3)))
BIAS, GAIN = np.float32([7.654321, 3.456789, 5.432198]), np.array(2.718391, np.float32)
SECRETS = [*X.ravel(), *WEIGHT.ravel(), *BIAS, GAIN]
SOUND = "{a = MatMul(x, w) b = Add(a, bias) y = Mul(b, gain)}"
GRAPHS = {
    "passing": SOUND,
    "wrong": "{[upper] t = Trilu(x) a = MatMul(t, w) b = Add(a, bias) y = Mul(b, gain)}",
    "refused": "{a = MatMul(x, w) [own] b = acme.Twist<taps = [7.654321, 3.456789]>(a, bias) y = Mul(b, gain)}",
    "drift": """<float16 big = {25600}> {a = Mul(x, w) b = Add(a, bias) c = Div(b, gain) h = Cast<to = 10>(c)
        up = Add(h, big) [cancel] down = Sub(up, big) y = Cast<to = 1>(down)}""",
}


def users_model(body):
    made = with_weights(f"g (float[3, 3] x) => (float[3, 3] y) {body}", w=WEIGHT, bias=BIAS, gain=GAIN)
    trace = f'File "{HOME}/net.py", line 5, in forward'
    for part in (made, made.graph, *made.graph.node, *made.graph.initializer, *made.graph.input):
        part.doc_string = trace
        part.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    return made


def unpacked(content):
    """A file's bytes, and whatever base64 within them stands for."""
    yield content
    text = re.sub(r'"\s+b?"', "", html.unescape(content.decode(errors="ignore")))
    for encoded in re.findall(r"[A-Za-z0-9+/]{40,}={0,2}", text):
        if len(encoded) % 4 == 0:
            yield from unpacked(base64.b64decode(encoded))


def leaks(*paths):
    contents = [content for path in paths for content in unpacked(Path(path).read_bytes())]
    numbers = np.float64([number for content in contents for number in re.findall(rb"\d\.\d{4,}", content)])
    found = [float(value) for value in SECRETS if (np.abs(numbers - value) < 1e-5 * value).any()]
    found += [float(value) for value in SECRETS if any(value.tobytes() in content for content in contents)]
    return found + [HOME] * any(b"secret-project" in content for content in contents)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_report_holds_the_users_data_only_when_asked(name, here):
    result = audit(users_model(GRAPHS[name]), tensors={"x": X}, path="audit.trtlab")
    assert result.status == ("passed" if name == "passing" else "failed")
    earlier = audit(users_model(SOUND), tensors={"x": X})
    assert (
        leaks(result.report("audit.html"), result.junit("audit.xml"), earlier.run.diff(result.run).report("diff.html"))
        == []
    )
    assert main(["report", "audit.trtlab", "-o", "all.html", "--with-data"]) == 0
    assert leaks("all.html") and HOME not in leaks("all.html")


@pytest.mark.parametrize("name", ["wrong", "refused", "drift"])
@pytest.mark.exhaustive
def test_an_exported_test_fails_on_drawn_data(name, here, python):
    paths = audit(users_model(GRAPHS[name]), tensors={"x": X}).run.export_pytest("tests")
    assert leaks(*Path("tests").iterdir()) == []
    assert all("are drawn" in path.read_text() for path in paths if path.suffix == ".py")
    assert re.search(r"\b1 failed in", python("-m", "pytest", "-q").stdout)


@pytest.mark.exhaustive
def test_a_fault_that_needs_the_users_values_keeps_them_out_of_the_report_and_is_marked_in_its_test(here, python):
    # Only values that nearly cancel lose their digits.
    cancelling = users_model("{a = Cast<to = 10>(x) b = Cast<to = 10>(w) [cancel] c = Sub(a, b) y = Cast<to = 1>(c)}")
    result = audit(cancelling, tensors={"x": np.where(np.eye(3), WEIGHT, WEIGHT * 1.001)}, depth="convert")
    assert result.status == "failed"
    assert leaks(result.report("audit.html")) == []
    paths = result.run.export_pytest("tests")
    assert leaks(*paths) and HOME not in leaks(*Path("tests").iterdir())
    assert "holds your own inputs or weights" in next(path for path in paths if path.suffix == ".py").read_text()
    assert "1 failed" in python("-m", "pytest", "-q").stdout


@pytest.mark.exhaustive
def test_a_reports_repro_shows_the_fault(here, python):
    page = audit(users_model(GRAPHS["wrong"]), tensors={"x": X}).report("audit.html").read_text()
    repros = map(html.unescape, re.findall(r'<pre class="trt-code trt-repro">(.*?)</pre>', page, re.DOTALL))
    assert "mismatch" in python("-c", next(repro for repro in repros if "Trilu" in repro)).stdout


def test_tensors_given_to_an_op_stay_out_of_its_report(here):
    run = trtlab.scan("Trilu", {"upper": [None, 1]}, tensors={"input": X}, depth="convert", progress=False)
    assert len(run.failures) == 1 and leaks(run.report("scan.html")) == []
    assert leaks(run.report("scan.html", with_data=True))
    assert "holds your own" in run.export_pytest("tests")[0].read_text()


def test_a_converters_folder_stays_out_of_the_report(here, monkeypatch):
    folder = here / "secret-project"
    folder.mkdir()
    (folder / "leaky_converter.py").write_text("def convert(network, inputs, attrs):\n    open(__file__ + '.so')\n")
    monkeypatch.syspath_prepend(folder)
    from leaky_converter import convert

    run = trtlab.scan("Relu", {"converter": [convert]}, depth="convert", progress=False)
    assert str(folder) in run.result(run.failures[0]).traceback
    page = run.report("scan.html").read_text()
    assert "leaky_converter.py" in page and "secret-project" not in page
