"""A program as files that trtexec and Polygraphy read."""

import base64
import json
import re

from trtlab.core.dtypes import Feed, npy_of, to_bytes
from trtlab.core.program import Program


def stems_of(feed: Feed) -> dict[str, str]:
    return {name: f"input_{index}_{re.sub(r'[^A-Za-z0-9]', '_', name)[:40]}" for index, name in enumerate(feed)}


def input_files(program: Program) -> dict[str, bytes]:
    feed = program.main_feed
    files: dict[str, bytes] = {}
    for name, stem in stems_of(feed).items():
        files |= {f"{stem}.bin": to_bytes(feed[name]).tobytes(), f"{stem}.npy": npy_of(feed[name])}
    encoded = {
        name: {"array": base64.b64encode(npy_of(value)).decode(), "polygraphy_class": "ndarray"}
        for name, value in feed.items()
    }
    return files | {"inputs.json": json.dumps([encoded]).encode()}
