"""A PyTorch model or node for others to see."""

from dataclasses import replace

from trtlab.core.case import Case
from trtlab.core.dtypes import is_float
from trtlab.frontends.torch.models.record import from_bytes, to_bytes
from trtlab.space.data import drawn_like

_MAX_SETTING_SIZE = 16  # so few integers are indices or sizes, and nothing that was learnt


def with_drawn_data(case: Case, scale: float) -> Case:
    record = from_bytes(case.subject.model or b"")
    weights = {
        name: array if array.size <= _MAX_SETTING_SIZE and not is_float(array.dtype) else drawn_like(name, array)
        for name, array in record.weights.items()
    }
    tensors, *sets = (
        {name: drawn_like(name, array, scale) for name, array in feed.items()}
        for feed in (case.tensors, *case.input_sets)
    )
    subject = replace(case.subject, model=to_bytes(replace(record, weights=weights)))
    return replace(case, subject=subject, tensors=tensors, input_sets=tuple(sets))
