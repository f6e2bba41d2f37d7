"""Tells the ledger that this worker is alive."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from app.core.tables import new_id
from app.jobs.workers import report_alive, report_gone
from app.service import Service

REPORTS_PER_LEASE = 4

log = logging.getLogger(__name__)


@contextmanager
def present(service: Service, hardware: Mapping[str, str], alive_file: Path | None = None) -> Iterator[None]:
    worker_id, leaving = new_id(), threading.Event()

    def report() -> None:
        while not leaving.is_set():
            try:
                report_alive(service, worker_id, hardware)
                if alive_file:
                    alive_file.touch()
            except DBAPIError as error:
                log.warning("Could not reach the ledger: %s", type(error).__name__)
            leaving.wait(service.settings.lease_seconds / REPORTS_PER_LEASE)

    thread = threading.Thread(target=report, name="presence", daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()
        with suppress(DBAPIError):
            report_gone(service, worker_id)
