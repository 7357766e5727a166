"""What `make test` installs beside the environment."""

import os
import sys
from pathlib import Path

import pytest


def installed(name):
    """Its folder. A test that lacks it is skipped, or in CI fails."""
    folder = Path(sys.prefix, name)
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"make test installs {folder}")
    return folder
