"""The attribute that is computed once."""

import threading
from concurrent.futures import ThreadPoolExecutor

from router.value import cached_property
from tests.support.polling import PATIENCE


class Reading:
    def __init__(self, read):
        self._read = read

    @cached_property
    def value(self):
        return self._read()


def test_it_is_computed_once():
    reading = Reading(object)
    assert reading.value is reading.value
    assert reading.value is not Reading(object).value


def test_one_instance_does_not_wait_for_another():
    begun, other_done = threading.Event(), threading.Event()

    def slowly():
        begun.set()
        return other_done.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(lambda: Reading(slowly).value)
        assert begun.wait(PATIENCE)
        assert Reading(lambda: 7).value == 7
        other_done.set()
        assert slow.result()
