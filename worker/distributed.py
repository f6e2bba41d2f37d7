"""A worker that takes its jobs from the broker. Told to stop, its job saves its place and gives up its lease."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from celery import signals
from sqlalchemy.exc import DBAPIError

from app.jobs.service import UNCLAIMED_JOBS
from app.service import Service
from worker.presence import present
from worker.startup import initialize_device
from worker.tasks import create_worker

# The solo pool does not fork, and CUDA cannot start again after a fork.
OPTIONS = ("--pool=solo", "--concurrency=1", "--without-gossip", "--without-mingle", "--without-heartbeat")
IDLE_POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class DistributedWorker:
    def __init__(self, service: Service, idle_seconds: float | None) -> None:
        self._service, self._idle_seconds = service, idle_seconds
        self._stopping = threading.Event()
        self._idle_since: float | None = time.monotonic()
        self.left_idle = False

    def run(self, alive_file: Path | None) -> None:
        hardware = initialize_device()
        signals.worker_shutting_down.connect(lambda **_: self._stopping.set(), weak=False)
        signals.task_prerun.connect(lambda **_: setattr(self, "_idle_since", None), weak=False)
        signals.task_postrun.connect(lambda **_: setattr(self, "_idle_since", time.monotonic()), weak=False)
        # Celery leaves logging alone once anything listens here.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        if self._idle_seconds is not None:
            threading.Thread(target=self._leave_when_idle, args=[self._idle_seconds], daemon=True).start()
        with present(self._service, hardware, alive_file):
            try:
                create_worker(self._service, self._stopping).worker_main(["--quiet", "worker", *OPTIONS])
            except SystemExit as leaving:
                if leaving.code:
                    raise

    def _leave_when_idle(self, seconds: float) -> None:
        while not self._stopping.wait(IDLE_POLL_SECONDS):
            since = self._idle_since
            if since is not None and time.monotonic() - since > seconds and not self._work_waits():
                log.info("Leaving, after %.0f s without work", seconds)
                self.left_idle = True
                os.kill(os.getpid(), signal.SIGTERM)
                return

    def _work_waits(self) -> bool:
        """Its message may be lost or late, and a new worker would have to queue for a node again."""
        with suppress(DBAPIError), self._service.ledger.read() as session:
            return session.scalar(UNCLAIMED_JOBS) is not None
        return False
