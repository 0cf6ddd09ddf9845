"""The scheduler of `python -m benchmarks.gpu` survives any job, and gives the device to one job at a time."""

import collections
import contextlib
import itertools
import math
import time

from benchmarks.gpu.scheduler import Job, Scheduler


def make_job(name, **arguments):
    return Job(name, f"tests.gpu.scheduler_jobs:{name}", arguments)


def run_jobs(jobs, worker_count=1, deadline=math.inf, timeout=120):
    """The results in order of completion, and the jobs that did not complete."""
    queue = collections.deque(jobs)
    with contextlib.closing(Scheduler(worker_count)) as scheduler:
        return [result for _, result in scheduler.run_jobs(queue, deadline, deadline, timeout)], list(queue)


def test_jobs_after_an_error_or_a_crash_run_in_a_new_process():
    names = ["return_process_id", "raise_error", "exit_process", "return_process_id"]
    (first, error, crash, last), remaining_jobs = run_jobs(map(make_job, names))
    assert "RuntimeError: out of memory" in error["error"]
    assert "exited with code 7" in crash["error"]
    assert first["process_id"] != last["process_id"]
    assert not remaining_jobs


def test_a_job_that_hangs_times_out():
    (result,), _ = run_jobs([make_job("hang_on_device")], timeout=1)
    assert "Timeout after 1 s" in result["error"]


def test_the_deadline_returns_unfinished_jobs_to_the_queue():
    jobs = [make_job("hang_on_device"), make_job("return_process_id")]
    assert run_jobs(jobs, deadline=time.monotonic() + 0.5) == ([], jobs)


def test_no_job_runs_while_another_holds_the_device():
    jobs = [make_job("record_intervals", preparation_seconds=seconds) for seconds in (0, 0.3, 0.1, 0, 0.2)]
    results, _ = run_jobs(jobs, worker_count=3)
    assert len(results) == len(jobs)
    for result, other in itertools.permutations(results, 2):
        start_time, end_time = result["timing"]
        overlaps = [start < end_time and start_time < end for start, end in (other["preparation"], other["timing"])]
        assert not result["is_exclusive"] or not any(overlaps)
    assert any(result["is_exclusive"] for result in results)
