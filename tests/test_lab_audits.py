from pathlib import Path

import numpy as np
import onnx
import pytest
from screen import Screen
from test_audit import NORM, ROWS
from test_models import model

import trtlab


@pytest.fixture
def screen(here):
    onnx.save(model(NORM), "norm.onnx")
    np.savez("calm.npz", x=ROWS)
    np.savez("wild, large.npz", x=ROWS * 300)
    screen = Screen(trtlab.Lab(depth="convert")).tab("Model").click("norm.onnx")
    return screen.set("Sizes", "n=1:4").set("Inputs", "calm.npz, wild, large.npz")


def test_from_a_finding_to_its_test_its_grid_and_a_fixed_model(screen):
    screen.scan("Audit the model")
    assert screen.text(".trt-ruling") == "Failed 1 failure"
    assert "square" in screen.text(".trt-opened")
    screen.click_cell("node")
    assert "mean" in screen.text(".trt-opened .trt-of")
    screen.click_cell("onset").click("Export this test…").click("Export", "[role=dialog]").click("Close")
    assert [path.name for path in Path("regressions").glob("*.py")] == ["test_onnx_mul_mismatch.py"]
    assert screen.click("Grid around it").control("Op")["value"] == "Mul"
    screen.tab("Audit").click("Fix or cast this model…").set("Cast to", "fp16").scan("Write a fixed copy")
    assert screen.text(".trt-ruling") == "Passed" and "stays fp32" in screen.text()
    assert Path("norm.fp16.onnx").exists()


def test_an_audit_outlasts_a_scan_of_the_same_model_and_keeps_notes(screen):
    audited = screen.scan("Audit the model")
    screen.click("Open the case").note("seen in production")
    assert list(screen.tab("Model").scan("Audit the model").notes.text) == ["seen in production"]
    assert "are for an audit" in screen.tab("Model").page.select_one("button[disabled][title]")["title"]
    scanned = screen.set("Sizes", "").set("Inputs", "").scan()
    assert (scanned.path, list(scanned.history.kind)) == (audited.path, ["audit", "audit", "scan"])
    assert Screen(trtlab.Lab(audited.path)).text(".trt-ruling") == "Failed 1 failure"


def test_an_audit_can_be_cancelled_and_no_file_is_replaced(screen):
    screen.click("Audit the model").click("Cancel").widget.wait(60)
    assert "Cancelled" in screen.text(".trt-status") and not screen.text(".error")
    assert "is the original" in screen.set("Copy", "norm.onnx").click("Write a fixed copy").text(".error")


def test_the_lab_names_its_own_controls_and_takes_a_part(screen):
    audit = screen.set("Up to tensors", "m").scan("Audit the model").audit
    assert list(audit.errors) == ["m"]
    screen.tab("Model").set("Up to tensors", "").set("Sizes", "").set("Inputs", "").scan("Audit the model")
    assert "serve under “Sizes”" in screen.text()
