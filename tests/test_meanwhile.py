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

    with meanwhile.doing([work]):
        has_spoken.wait()
        meanwhile.tell("building")
    assert told == ["building"]


def test_a_failed_build_stops_the_work():
    meanwhile, has_begun = Meanwhile(lambda words: None), threading.Event()

    def endless():
        has_begun.set()
        while True:
            meanwhile.tell("evaluating")

    with pytest.raises(ValueError, match="refused"), meanwhile.doing([endless, endless]) as results:
        has_begun.wait()
        raise ValueError("refused")
    assert isinstance(results[0].exception(), CancelledError)
    assert results[1].cancelled()


def test_the_first_thread_takes_what_is_left_and_keeps_its_errors_for_later():
    has_begun, is_helped = threading.Event(), threading.Event()

    def long():
        has_begun.set()
        assert is_helped.wait(30)

    with Meanwhile(print).doing([long, is_helped.set, lambda: 1 / 0]) as results:
        has_begun.wait()
    assert [type(result.exception()) for result in results] == [type(None), type(None), ZeroDivisionError]
