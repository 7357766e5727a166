"""Draws the manual's pictures, and counts the atlas, with the product as it is: `make pictures`."""

import io
import shutil
import tempfile
from pathlib import Path

from jupyter import chromium_page, open_notebook, press, run_first_cell, trtlab_lab
from PIL import Image

import trtlab
from trtlab.cli import main

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images"


def save(png, name):
    """A palette keeps it to a third of the size."""
    Image.open(io.BytesIO(png)).convert("RGB").quantize(dither=Image.Dither.NONE).save(IMAGES / name, optimize=True)


def drawn(figure):
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def lab_screenshot(root):
    with trtlab_lab(root) as address, chromium_page() as page:
        open_notebook(page, address, root, root / "lab", 'import trtlab\ntrtlab.Lab("ConvTranspose")')
        run_first_cell(page)
        press(page, "Scan 200 cases")
        page.get_by_text("Done: ").wait_for(timeout=180_000)
        press(page, "Values shifted")
        return page.locator(".trt-surface").screenshot()


def counted_atlas(folder):
    main(["atlas", "--screen", "-o", str(folder / "atlas.trtlab"), "--summary", str(folder / "atlas.csv")])
    shutil.copy(folder / "atlas.csv", ROOT / "data")
    return trtlab.load(folder / "atlas.trtlab")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save(drawn(trtlab.scan("ConvTranspose", sample=400, screen=True).heatmap()), "heatmap.png")
        save(lab_screenshot(Path(folder) / "notebooks"), "lab.png")
        save(drawn(counted_atlas(Path(folder)).heatmap()), "atlas.png")
