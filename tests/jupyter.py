"""A real JupyterLab and a real Chromium for the browser tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

TOKEN = "trtlab-tests"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@contextmanager
def chromium_page(height=800, **context):
    path = shutil.which("chromium")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        page = browser.new_context(viewport={"width": 1280, "height": height}, **context).new_page()
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def private_jupyter(folder):
    """The environment of a JupyterLab that keeps its settings in `folder`, and asks no other host for anything."""
    settings = folder / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    (settings / "themes.jupyterlab-settings").write_text('{"adaptive-theme": true}')
    (folder / "jupyter_server_config.json").write_text('{"LabApp": {"extension_manager": "readonly"}}')
    own = {"JUPYTER_TOKEN": TOKEN, "JUPYTER_CONFIG_DIR": str(folder), "JUPYTER_RUNTIME_DIR": str(folder)}
    return os.environ | own


@contextmanager
def trtlab_lab(folder):
    """Serves `folder` through `trtlab lab`, and gives the address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    private = folder.parent / f"{folder.name}-jupyter"
    env = private_jupyter(private)
    command = [sys.executable, "-m", "trtlab", "lab", str(folder), "--no-browser", "--port", str(port)]
    with (private / "log").open("w") as log:
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 60
        while not _listens(port):
            assert server.poll() is None and time.monotonic() < deadline, (private / "log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_first_cell(page, shows=".trt-surface button"):
    page.locator(".jp-CodeCell .cm-content").first.click()
    page.keyboard.press("Control+Enter")
    if shows:
        page.locator(shows).first.wait_for()


def open_the_tour(page, address):
    """Open the first notebook and run its first code cell, which shows a map."""
    page.goto(f"{address}/?token={TOKEN}")
    page.get_by_text("| Idle").wait_for()
    run_first_cell(page, shows=None)


def open_notebook(page, address, root, folder, code):
    """A notebook of one cell in `folder`, which lies in the served `root`. The cell is not run."""
    folder.mkdir(exist_ok=True)
    cell = {"cell_type": "code", "id": "lab", "metadata": {}, "source": code, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
    (folder / "lab.ipynb").write_text(json.dumps(notebook))
    page.goto(f"{address}/lab/workspaces/{folder.name}/tree/{folder.relative_to(root)}/lab.ipynb?token={TOKEN}")
    page.get_by_text("| Idle").wait_for()


def button(page, name, exact=False):
    return page.locator(".trt-surface").get_by_role("button", name=name, exact=exact)


def press(page, name, exact=False):
    button(page, name, exact).first.click()
    settle(page)


def tab(page, name):
    page.locator(".trt-surface").get_by_role("tab", name=name).click()
    settle(page)


def settle(page):
    """Until the kernel has answered all that was done."""
    page.locator(".trt-waiting").wait_for(state="detached")


def chip(page, parameter, value):
    return page.locator(f'[data-param="{parameter}"]').get_by_role("button", name=value, exact=True)


def text(page, selector):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def enter(page, label, value):
    field = page.locator(".trt-surface").get_by_label(label, exact=True)
    field.fill(value)
    field.press("Enter")
    settle(page)


def in_menu(page, name):
    page.locator(".trt-menu > summary", has_text=name).click()


def is_in_view(locator):
    return locator.evaluate("""element => {
        const box = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2));
    }""")
