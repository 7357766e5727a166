"""The state of the lab, which knows nothing of Jupyter. Every panel is drawn from it."""
