import os
import signal
import sys
from functools import partial

import psutil
import pytest

from monna_sweeps.reporting.figures import sharing
from tests.sweeps.project import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks helpers")


@pytest.fixture(autouse=True)
def _two_cores_and_no_process_left(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    before = psutil.Process().children()
    yield
    assert psutil.Process().children() == before


def test_a_helper_works_meanwhile_and_the_order_is_kept(tmp_path):
    def job(number):
        (tmp_path / str(number)).touch()
        return number, os.getpid()

    done = sharing.results([partial(job, number) for number in range(9)], partial(wait_for, (tmp_path / "2").exists))
    assert [number for number, _ in done] == list(range(9))
    assert done[0][1] != os.getpid()


def test_the_jobs_of_a_killed_helper_are_done_again(tmp_path):
    parent = os.getpid()

    def job(number):
        if number == 2 and os.getpid() != parent:
            (tmp_path / "dying").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    jobs = [partial(job, number) for number in range(9)]
    assert sharing.results(jobs, partial(wait_for, (tmp_path / "dying").exists)) == list(range(9))


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        sharing.results([partial(divmod, 1, number) for number in range(9)])
