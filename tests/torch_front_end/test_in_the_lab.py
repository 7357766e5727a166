import subprocess
import sys

import pytest
import torch
from screen import Screen

import trtlab


class Head(torch.nn.Module):
    def forward(self, x):
        return x.relu()


def test_a_module_shows_its_shape_and_code_that_runs(here, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "head", head := Head(), raising=False)
    screen = Screen(trtlab.Lab(head, depth="convert")).click("Show as code")
    assert "[2,3,4], assumed" in screen.text(".trt-form > [data-param=input_shape]")
    assert screen.control("Save to")["placeholder"] == "runs/Head.trtlab"
    run = eval(screen.page.select_one(".trt-code").text, {"trtlab": trtlab, "head": head})
    assert list(run.frame.status) == ["passed"]


@pytest.mark.exhaustive
def test_importing_torch_tensorrt_does_not_ask_for_cuda():
    command = [sys.executable, "-c", "import trtlab; trtlab.import_torch_tensorrt()"]
    assert "reinstall" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
