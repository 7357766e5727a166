"""The lab in Jupyter. `Lab` is all of it, and the other panels are parts that also work alone."""

from trtlab.lab.panels import Assemble, Explore, Lab, ScanBar

__all__ = ["Assemble", "Explore", "Lab", "ScanBar"]
