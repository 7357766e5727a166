"""Finding cases that take the branches of a converter which a run has not taken."""
