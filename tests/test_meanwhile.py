"""Work beside the builder."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial

import pytest

from trtlab.execution.models.meanwhile import Meanwhile, shared_with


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


def test_jobs_do_not_wait_for_a_thread_that_is_busy():
    is_built, done = threading.Event(), []
    with ThreadPoolExecutor(1) as thread:
        build = thread.submit(is_built.wait, 30)
        shared_with(thread, [partial(done.append, number) for number in range(3)])
        is_built.set()
    assert build.result()
    assert done == [0, 1, 2]


def test_a_thread_that_is_free_takes_the_last_job_and_its_error_is_raised():
    is_helped = threading.Event()

    def last():
        is_helped.set()
        raise ValueError("from the other thread")

    with ThreadPoolExecutor(1) as thread, pytest.raises(ValueError, match="other thread"):
        shared_with(thread, [partial(is_helped.wait, 30), last])
