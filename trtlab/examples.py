"""The example files that come with trtlab. A wheel carries them inside the package; a checkout has them beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent

NOTEBOOKS = _ROOT / "notebooks"
RECORDED_RUN = _ROOT / "data" / "conv2d-latency.trtlab"
