import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from jupyter import chromium_page
from test_models import model

import trtlab
from trtlab.cli import main
from trtlab.space.typed import typed_ranges

MODELS = Path(__file__).parent / "data/models"
CASES = list(csv.DictReader((MODELS / "expected.csv").read_text().splitlines()))
NORM = """g (float16[n, 8] x) => (float16[n, 8] y) { [square] s = Mul(x, x) [mean] m = ReduceMean<axes = [-1]>(s)
    [root] r = Sqrt(m) [divide] y = Div(x, r) }"""
ROWS = np.linspace(0.5, 2, 16).reshape(2, 8)


def audit(graph, **keywords):
    return trtlab.audit(model(graph) if isinstance(graph, str) else graph, progress=False, **keywords)


def found(result):
    return [(finding.kind, finding.node) for finding in result.findings]


def keywords_of(case):
    return {
        "dims": typed_ranges(case["dims"]),
        "tensors": (case["inputs"] and dict(np.load(MODELS / case["inputs"]))) or None,
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_a_model_gets_its_verdict_and_its_nodes_are_named(case):
    result = audit(MODELS / case["file"], **keywords_of(case))
    assert result.status in (("passed", "failed") if case["audit"] == "judged" else (case["audit"],))
    named = {finding.node for finding in result.findings}
    assert all(named.intersection(either.split("|")) for either in case["nodes"].split())
    assert all(finding.advice for finding in result.findings)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(1, []), (90, [("headroom", "square")]), (300, [("overflow", "square")]), (1e-5, [("underflow", "square")])],
)
def test_a_fault_of_range_is_named_where_it_starts(scale, expected):
    result = audit(NORM, tensors={"x": ROWS * scale}, depth="convert")
    assert found(result) == expected
    assert result.status == ("passed" if 1 <= scale < 100 else "failed")


def test_input_sets_count_together_and_drawn_ones_come_with_a_warning():
    result = audit(NORM, tensors=[{"x": ROWS}, {"x": ROWS[:1] * 300}], depth="convert")
    assert "input set 2" in result.findings[0].message
    assert not any("drawn" in note for note in result.notes)
    notes = " ".join(audit(NORM, depth="convert").notes)
    assert "need real inputs" in notes and "n at 1 and 2" in notes and notes.count("accumulation") == 1


def test_drift_is_named_where_it_jumps():
    cancelling = """g (float[64] x) => (float[64] y) <float16 big = {25600}> { h = Cast<to = 10>(x) a = Tanh(h)
        up = Add(a, big) [cancel] down = Sub(up, big) b = Neg(down) c = Mul(b, a) y = Cast<to = 1>(c) }"""
    assert found(audit(cancelling, depth="convert")) == [("drift", "cancel")]
    assert audit(cancelling, depth="convert", max_error=0.9).status == "passed"


def test_an_overflow_is_put_down_to_a_mask_only_where_there_is_one():
    masked = """g (float16[2, 4] x, bool[2, 4] keep) => (float16[2, 4] y) <float lowest = {-3e38}> {
        [narrow] m = Cast<to = 10>(lowest) s = Where(keep, x, m) y = Softmax(s) }"""
    (finding,) = audit(masked, tensors={"keep": np.tri(2, 4, -1) > 0}, depth="convert").findings
    assert "narrow has turned a huge mask value into infinity" in finding.message
    unmasked = """g (float16[4] x) => (float16[4] y) <float twenty = {20}> {
        h = Cast<to = 10>(twenty) e = Exp(h) t = Tanh(e) z = Add(x, t) w = Sub(z, t) [divide] y = Div(x, w) }"""
    findings = audit(unmasked, tensors={"x": [1e-4, 100, -1, 20]}, depth="convert").findings
    assert "divide" in [finding.node for finding in findings if finding.fails]
    assert not any("mask" in finding.message for finding in findings)


def test_a_harmless_overflow_is_not_blamed_for_a_later_infinity():
    graph = """g (float16[4] x) => (float16[4] y) {
        [grow] e = Exp(x) t = Tanh(e) h = Mul(x, x) z = Add(h, t) w = Sub(z, t) [divide] y = Div(x, w) }"""
    result = audit(graph, tensors={"x": [1e-2, 3, -1, 20]}, depth="convert")
    assert found(result) == [("overflow", "divide"), ("headroom", "grow")]


def test_an_overflow_that_zeroes_one_value_of_many_is_blamed_for_the_infinity_that_follows():
    graph = """g (float16[4096] x) => (float16[4096] y) {
        [square] s = Mul(x, x) r = Sqrt(s) i = Reciprocal(r) y = Reciprocal(i) }"""
    result = audit(graph, tensors={"x": [300, *np.linspace(1, 2, 4095)]}, depth="convert")
    assert [(finding.kind, finding.node) for finding in result.findings if finding.fails] == [("overflow", "square")]


def test_a_harmless_mask_or_overflow_passes():
    masked = """g (float16[2, 4] x, bool[2, 4] keep) => (float16[2, 4] y) <float lowest = {-3e38}> {
        m = Cast<to = 10>(lowest) s = Where(keep, x, m) y = Softmax(s) }"""
    assert found(audit(masked, tensors={"keep": np.tri(2, 4, 1) > 0})) == []
    saturating = "g (float16[4] x) => (float16[4] y) {[grow] e = Exp(x) y = Tanh(e)}"
    result = audit(saturating, tensors={"x": [0, 1, -1, 20]})
    assert (result.status, found(result)) == ("passed", [("headroom", "grow")])


def test_a_round_trip_is_a_warning():
    result = audit(
        "g (float[2, 3] x) => (float[3, 2] y) {[down] h = Cast<to = 10>(x) t = Transpose(h) y = Cast<to = 1>(t)}"
    )
    assert (result.status, found(result)) == ("passed", [("round_trip", "down")])


def test_faults_before_between_and_after_blockers_all_show():
    result = audit(
        """g (float[n, 3, 3] x) => (float[n] y) { [before] a = Trilu(x) b = Add(a, x) [first] d = Det(b)
        [second] s = Softmax(d) h = Cast<to = 10>(s) big = Constant<value = float16 {31000}>() m = Mul(h, big)
        [after] o = Mul(m, m) y = Cast<to = 1>(o) }"""
    )
    assert found(result)[:4] == [
        ("wrong", "before"),
        ("rejected", "first"),
        ("rejected", "second"),
        ("overflow", "after"),
    ]
    assert ["`trtlab fix` rewrites" in finding.advice for finding in result.findings[:3]] == [True, False, True]


def test_a_blocker_that_only_the_whole_graph_has():
    sized = """g (float scale) => (int64[m] y) <int64 zero = {0}, int64 one = {1}> { c = Ceil(scale) n = Cast<to = 7>(c)
        [grow] y = Range(zero, n, one) }"""
    (finding,) = audit(sized, tensors={"scale": 2.5}).findings
    assert finding.node == "grow" and "float input decides a size" in finding.advice


def test_advice_knows_dynamic_quantisation_and_what_only_rtx_refuses():
    quantising = "g (float[4] x) => (float[4] y) {q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)}"
    assert "dynamic quantisation" in audit(quantising).findings[0].advice
    alone = ["TensorRT-RTX's alone" in finding.advice for finding in audit(MODELS / "two_blockers.onnx").findings]
    assert alone == [False, True]


@pytest.mark.parametrize(
    ("graph", "status", "expected"),
    [
        ("{[lost] y = Add(x, nowhere)}", "failed", [("malformed", "lost")]),
        ("{[one] a = Neg(y) y = Neg(a)}", "failed", None),
        ("{a = Abs(x) n = Neg(a) y = Log(n)}", "unchecked", [("unchecked", None)]),
        ("{y = Sub(x, x)}", "unchecked", [("unchecked", None)]),
        ("{r = RandomNormalLike(x) y = Add(x, r)}", "passed", []),
        ("{[own] a = acme.Twist(x) y = Neg(a)}", "failed", [("rejected", "own"), ("unchecked", None)]),
    ],
)
def test_a_model_that_is_odd(graph, status, expected, tmp_path):
    result = audit(f"g (float[4] x) => (float[4] y) {graph}")
    assert result.status == status
    assert expected in (None, found(result))
    assert result.report(tmp_path / "odd.html").exists()


def test_a_fault_in_a_branch_that_is_not_taken():
    branching = """g (float[3, 3] x, bool c) => (float[3, 3] y) { y = If(c) <
        then_branch = t () => (float[3, 3] p) {[upper] p = Trilu(x)},
        else_branch = e () => (float[3, 3] q) {q = Abs(x)}> }"""
    assert found(audit(branching, tensors={"c": False})) == [("wrong", "upper")]
    assert "NOT checked" in " ".join(trtlab.check(model(branching), tensors={"c": False}).notes)


def test_local_functions_are_judged():
    calling = model(
        """g (float[4] x) => (float[4] y) {y = acme.Leak(x)}
        <domain: "acme", opset_import: ["": 17]>
        Leak <slope: float = 0.3> (a) => (b) {b = LeakyRelu<alpha: float = @slope>(a)}"""
    )
    assert set(trtlab.scan_model(calling).frame.status) == {"passed"}
    assert (audit(calling).status == "passed") == (trtlab.check(calling).status == "passed")
    assert trtlab.fix(calling, progress=False).status == "passed"


def test_against_another_model():
    def scaled(factor, output="y"):
        head = f"g (float[4] x) => (float[4] {output}) <float w = {{{factor}}}>"
        return model(f"{head} {{a = Relu(x) [scale] {output} = Mul(a, w)}}")

    assert audit(scaled(2), against=scaled(2, "renamed")).status == "passed"
    result = audit(scaled(2), against=scaled(2.5))
    assert (result.findings[0].node, result.errors) == ("scale", {"y": pytest.approx(0.2)})
    with pytest.raises(trtlab.UsageError, match="takes the inputs z"):
        audit(scaled(2), against=model("g (float[4] z) => (float[4] y) {y = Neg(z)}"))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"dims": {"m": 2}}, "unknown symbolic dimension"),
        ({"dims": {"n": (4, 2)}}, "must not fall"),
        ({"dims": {"n": (1, 2**40)}}, "limit"),
        ({"tensors": {"z": ROWS}}, "unknown model input"),
        ({"max_error": -1}, "max_error"),
        ({"rtol": 0.1}, "max_error"),
        ({"dimz": {}}, "Did you mean 'dims'"),
    ],
)
def test_bad_input_is_named(keywords, words):
    with pytest.raises(trtlab.UsageError, match=words):
        audit(NORM, **keywords)


def test_a_known_issue_excuses_only_its_own_finding():
    det = {"op": "Det", "reason": "converter gap"}
    one = audit(MODELS / "two_blockers.onnx", known=[det])
    assert (one.status, [finding.known for finding in one.findings]) == ("failed", ["converter gap", None])
    both = [det, {"when": "node == 'NonZero_1'", "status": "rejected", "reason": "TensorRT limit"}]
    assert audit(MODELS / "two_blockers.onnx", known=both).status == "passed"
    assert "Stale" in audit(NORM, known=[{"op": "Sqrt", "reason": "accuracy"}], depth="convert").notes[-1]


def test_the_command_prints_json_and_writes_its_files(here, capsys):
    hostile = model(NORM)
    hostile.graph.node[0].name = "<b>\x01square</b>"
    onnx.save(hostile, "norm.onnx")
    np.savez("a.npz", x=ROWS)
    np.savez("b.npz", x=ROWS * 300)
    command = ["audit", "norm.onnx", "--dims", "n=1:2:3", "--inputs", "a.npz", "--junit", "audit.xml", "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["status"] == "passed"
    assert ElementTree.parse("audit.xml").find("testsuite").get("failures") == "0"
    assert main([*command, "--inputs", "b.npz", "--report", "audit.html", "-o", "audit.trtlab"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert finding.keys() >= {"kind", "node", "op", "message", "advice"}
    assert (finding["kind"], finding["op"]) == ("overflow", "Mul")
    assert ElementTree.parse("audit.xml").find("*/*/failure").get("type") == "overflow"
    assert "<b>\x01square" not in Path("audit.html").read_text()
    assert main(["report", "audit.trtlab", "-o", "again.html"]) == 0
    assert "Headroom" in Path("again.html").read_text()
    assert main(["audit", "norm.onnx", "--junit", "norm.onnx"]) == 2
    assert onnx.load("norm.onnx") == hostile


def test_a_node_exports_as_a_test_whether_it_fails_or_passes(tmp_path, python):
    result = audit(NORM, tensors={"x": ROWS * 300}, depth="convert")
    assert result.result("square").status == "mismatch"
    result.result("square").export_pytest(tmp_path)
    audit(NORM, tensors={"x": ROWS}, depth="convert").result("root").export_pytest(tmp_path)
    assert "1 failed, 1 passed" in python("-m", "pytest", "-q").stdout


def test_what_the_truth_shares_is_still_told():
    assert found(audit(NORM, tensors={"x": ROWS * 1e5}, depth="convert"))[0] == ("overflow", "square")
    with_a_zero_row = audit(NORM, tensors={"x": ROWS * [[1], [0]]}, depth="convert")
    assert (with_a_zero_row.status, found(with_a_zero_row)) == ("passed", [("nan_in_truth", "divide")])


def test_class_zero_is_an_answer_like_any_other():
    assert (
        audit("g (float[1, 2] x) => (int64[1, 1] y) {y = ArgMax<axis = 1>(x)}", tensors={"x": [[9, 1]]}).findings == []
    )


def test_blockers_in_both_branches_are_named():
    result = audit("""g (float[3, 3] x, bool c) => (float y) { [choose] y = If(c) <
        then_branch = t () => (float p) {[one] p = Det(x)},
        else_branch = e () => (float q) {[other] u = Unique(x) q = ReduceSum<keepdims = 0>(u)}> }""")
    assert {finding.node for finding in result.findings} == {"choose", "one", "other"}
    assert "squeeze" not in result.findings[0].advice


@pytest.mark.browser
@pytest.mark.exhaustive
def test_a_click_in_the_report_leads_to_a_nodes_grid_and_test(tmp_path, python):
    report = audit(NORM, tensors={"x": ROWS * 300}, depth="convert").report(tmp_path / "audit.html")
    with chromium_page() as page:
        page.goto(report.as_uri())
        page.locator("[data-mark=onset]").first.click()
        panel = page.locator("#detail")
        assert "beyond fp16's 65504" in panel.inner_text() and "trtlab.scan(" in panel.text_content()
        panel.get_by_text("Export its test").click()
        for link in panel.locator("a[download]").all():
            with page.expect_download() as download:
                link.click()
            download.value.save_as(tmp_path / link.inner_text())
    assert "1 failed" in python("-m", "pytest", "-q").stdout
