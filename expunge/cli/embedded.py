"""Runs jobs in child processes of `expunge serve`, when there is no broker."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from app.jobs.service import take_back
from app.jobs.shards import OPEN_SHARD_JOBS
from app.service import Service
from worker.startup import UNUSABLE_DEVICE_STATUS

# A worker that cannot even start must not be restarted in a tight loop.
RESTART_SECONDS = 1
# An unusable device usually needs an operator, and each attempt imports torch.
DEVICE_RETRY_SECONDS = 60

log = logging.getLogger(__name__)


class _Child:
    def __init__(self, changed: threading.Event) -> None:
        self.job_id: int | None = None
        reader, writer = os.pipe()
        # -P keeps a folder named `app` or `worker` in the current one from being imported.
        command = [sys.executable, "-P", "-m", "worker.embedded", str(writer)]
        # Its own group, so that Ctrl-C reaches only the server, which then stops it. In a session of its own, Linux
        # would ignore how nice it is.
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, pass_fds=[writer], process_group=0)
        os.close(writer)
        threading.Thread(target=self._watch, args=(reader, changed), name="worker watcher", daemon=True).start()

    def give(self, job_id: int) -> None:
        self.job_id = job_id
        if self.process.stdin:
            with suppress(BrokenPipeError):
                self.process.stdin.write(b"%d\n" % job_id)

    def _watch(self, reader: int, changed: threading.Event) -> None:
        """The worker is free, or dead, only after its last commit, so the dispatcher is woken for that too."""
        with open(reader, "rb") as finished_jobs:
            for _ in finished_jobs:
                self.job_id = None
                changed.set()
        self.process.wait()
        changed.set()

    def stop(self) -> None:
        with self.process:
            self.process.kill()


class EmbeddedNotifier:
    """Keeps one worker warm, and starts more, up to the limit, when jobs wait behind a busy one."""

    def __init__(self, service: Service, limit: int) -> None:
        self._service, self._limit = service, limit
        self._children: list[_Child] = []
        self._no_start_before = 0.0

    def notify(self, unclaimed: Sequence[int]) -> None:
        for child in list(self._children):
            if child.process.poll() is not None:
                self._delay_restart(child.process.returncode)
                self._remove(child)
        given = {child.job_id for child in self._children} - {None}
        waiting = self._worth_starting([job_id for job_id in unclaimed if job_id not in given], idle=not given)
        wanted = min(max(1, len(given) + len(waiting)), self._limit)
        while len(self._children) < wanted and time.monotonic() > self._no_start_before:
            self._children.append(_Child(self._service.ledger.changed))
        for child, job_id in zip([child for child in self._children if child.job_id is None], waiting, strict=False):
            child.give(job_id)

    def _delay_restart(self, exit_status: int) -> None:
        if exit_status == UNUSABLE_DEVICE_STATUS:
            delay_seconds = DEVICE_RETRY_SECONDS
            log.error("An embedded worker cannot use its device. The next one starts in %d s", delay_seconds)
        else:
            delay_seconds = RESTART_SECONDS
            log.error("An embedded worker exited with status %d", exit_status)
        self._no_start_before = time.monotonic() + delay_seconds

    def _worth_starting(self, waiting: list[int], *, idle: bool) -> list[int]:
        """These workers share their cores, where two trainings at once take five times as long as one after the other.

        So shards are left to the job that offered them, unless nothing else is to be done.
        """
        shards = set(self._service.ledger.all(OPEN_SHARD_JOBS)) if waiting else set()
        return [job_id for job_id in waiting if job_id not in shards] or (waiting[:1] if idle else [])

    def close(self) -> None:
        for child in list(self._children):
            self._remove(child)

    def _remove(self, child: _Child) -> None:
        self._children.remove(child)
        child.stop()
        # A worker checks its device before it claims a job, so that exit must not count as a crash of the job.
        if child.job_id is not None and child.process.returncode != UNUSABLE_DEVICE_STATUS:
            take_back(self._service, child.job_id, worker_died=True)
