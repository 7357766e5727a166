"""Work beside the builder."""

import threading
from concurrent.futures import CancelledError

import pytest

from trtlab.execution.models.meanwhile import Meanwhile


def test_the_work_speaks_only_once_it_is_waited_for():
    told, has_spoken = [], threading.Event()
    meanwhile = Meanwhile(told.append)

    def work():
        meanwhile.tell("evaluating")
        has_spoken.set()
        return 7

    with meanwhile.doing(work) as result:
        has_spoken.wait()
        meanwhile.tell("building")
    assert (told, result.result()) == (["building"], 7)


def test_a_failed_build_stops_the_work():
    meanwhile = Meanwhile(lambda words: None)

    def endless():
        while True:
            meanwhile.tell("evaluating")

    with pytest.raises(ValueError, match="refused"), meanwhile.doing(endless) as result:
        raise ValueError("refused")
    assert isinstance(result.exception(), CancelledError)
