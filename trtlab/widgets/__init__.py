"""The lab's panels. Each works alone in a notebook; `Lab` puts them together."""

from trtlab.widgets.assemble import Assemble
from trtlab.widgets.explore import Explore
from trtlab.widgets.lab import Lab
from trtlab.widgets.scan_bar import ScanBar

__all__ = ["Assemble", "Explore", "Lab", "ScanBar"]
