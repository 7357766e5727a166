"""The error that each output of a model may have."""

from trtlab.core.model import Model, Survey
from trtlab.core.values import Config
from trtlab.judge.drift import MAX_ERRORS
from trtlab.judge.models.tracing import Trace
from trtlab.judge.outputs import Standard


class Standards:
    """An output may have the user's error, or else that of the coarsest type on the way to it.

    With `has_tf32`, fp32 counts as TF32.
    """

    def __init__(self, model: Model, survey: Survey, config: Config, tolerance: float, has_tf32: bool = False) -> None:
        self._model, self._survey, self._max_error, self._tolerance = model, survey, config["max_error"], tolerance
        self._has_tf32 = has_tf32 or config["precision"] == "tf32"
        self._known: dict[str, Standard] = {}

    def of(self, output: str) -> Standard:
        if output not in self._known:
            precisions = self._model.precisions(output, self._survey, self._has_tf32)
            limit = self._max_error or max(MAX_ERRORS[precision] for precision in precisions)
            self._known[output] = Standard(
                limit * self._tolerance,
                "int8" in precisions,
                self._model.has_classes(output),
                self._model.graph.counts_steps(output),
            )
        return self._known[output]

    def limits(self, traces: list[Trace]) -> dict[str, float]:
        """For each output that was compared."""
        return {name: self.of(name).limit for trace in traces for name in trace.outputs}
