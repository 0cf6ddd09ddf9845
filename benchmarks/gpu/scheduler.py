"""Worker processes that prepare jobs concurrently and take turns on the device. A job may fail, crash or hang."""

import collections
import contextlib
import dataclasses
import multiprocessing
import multiprocessing.connection
import pkgutil
import time
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

# Timing waits for jobs that have been preparing for less than this. One slow compilation must not stall all others.
MAX_PREPARATION_SECONDS = 15


class Job(NamedTuple):
    """A call of the function "module:name" with the keyword `arguments` and `acquire_device`, which returns a dict.

    `acquire_device()` blocks until no other job holds the device, and returns whether all of the others are idle too.
    The job holds the device until it returns.
    """

    title: str
    function: str
    arguments: dict[str, Any]


def _serve_jobs(connection: multiprocessing.connection.Connection) -> None:
    def acquire_device() -> bool:
        connection.send(None)
        return connection.recv()

    while True:
        job = connection.recv()
        try:
            result = pkgutil.resolve_name(job.function)(acquire_device=acquire_device, **job.arguments)
        except Exception as error:
            # After an error other than a wrong result, the process's CUDA context may be unusable.
            result = {"error": traceback.format_exc(), "needs_restart": not isinstance(error, AssertionError)}
        connection.send(result)


@dataclasses.dataclass(eq=False)
class _Worker:
    job: Job | None = None
    state: str = "idle"
    """One of "idle", "preparing", "waiting" and "timing", entered at `state_time`."""
    state_time: float = 0.0

    def __post_init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_serve_jobs, args=(child_connection,), daemon=True)
        self.process.start()
        child_connection.close()

    def send_message(self, message: Any, state: str) -> None:
        with contextlib.suppress(ConnectionError):  # `receive_result` reports the exit of the process
            self.connection.send(message)
        self.set_state(state)

    def set_state(self, state: str) -> None:
        self.state, self.state_time = state, time.monotonic()

    def receive_result(self, timeout: float) -> dict[str, Any] | None:
        """The job's result, or None if it has not finished."""
        if not self.connection.poll():
            is_late = self.state != "waiting" and time.monotonic() > self.state_time + timeout
            return {"error": f"Timeout after {timeout:g} s of {self.state}", "needs_restart": True} if is_late else None
        try:
            result = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(1)
            return {"error": f"The process exited with code {self.process.exitcode}", "needs_restart": True}
        if result is None:
            self.set_state("waiting")
        return result


class Scheduler:
    def __init__(self, worker_count: int) -> None:
        self._workers = [_Worker() for _ in range(worker_count)]

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()

    def run_jobs(
        self, queue: collections.deque[Job], start_deadline: float, deadline: float, timeout: float
    ) -> Iterator[tuple[Job, dict[str, Any]]]:
        """Yield each job that ends with its result, which has the key "error" if it failed.

        Jobs start until `start_deadline`, and the rest stay in `queue`. At `deadline`, running jobs are abandoned.
        Both are values of `time.monotonic`. `timeout` limits a job's seconds before it acquires the device, and again
        after that.
        """
        while time.monotonic() < deadline:
            self._grant_device()
            if not self._list_workers("waiting", "timing"):
                for worker in self._list_workers("idle")[: len(queue) if time.monotonic() < start_deadline else 0]:
                    worker.job = queue.popleft()
                    worker.send_message(worker.job, "preparing")
            if not (busy_workers := self._list_workers("preparing", "waiting", "timing")):
                return
            multiprocessing.connection.wait([worker.connection for worker in busy_workers], 0.2)
            for worker in busy_workers:
                if (result := worker.receive_result(timeout)) is not None:
                    yield self._finish_job(worker, result)
        for worker in self._list_workers("preparing", "waiting", "timing"):
            queue.appendleft(self._finish_job(worker, {"needs_restart": True})[0])

    def _list_workers(self, *states: str) -> list[_Worker]:
        return [worker for worker in self._workers if worker.state in states]

    def _grant_device(self) -> None:
        if self._list_workers("timing") or not (waiting_workers := self._list_workers("waiting")):
            return
        preparing_workers = self._list_workers("preparing")
        if all(time.monotonic() > worker.state_time + MAX_PREPARATION_SECONDS for worker in preparing_workers):
            waiting_workers[0].send_message(not preparing_workers, "timing")

    def _finish_job(self, worker: _Worker, result: dict[str, Any]) -> tuple[Job, dict[str, Any]]:
        worker.set_state("idle")
        if result.pop("needs_restart", False):
            worker.process.kill()
            self._workers[self._workers.index(worker)] = _Worker()
        return worker.job, result
