"""A worker that `expunge serve` starts: job IDs come in on stdin, and each goes out on a pipe once it has been run."""

import os
import queue
import sys
import threading

from app.core import logs
from app.core.settings import Settings
from app.jobs.broker import TASK
from app.service import Service
from worker.presence import present
from worker.startup import initialize_device


def main(done_descriptor: int) -> None:
    logs.configure()
    # It shares the cores with the API, whose callers are waiting. Lower still gains them little, and starves it.
    os.nice(5)
    hardware = initialize_device()
    jobs: queue.SimpleQueue[int] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            jobs.put(int(line))
        # The server is gone, perhaps by kill -9. The lease makes stopping anywhere safe.
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    service = Service.open(Settings())
    with present(service, hardware):
        from worker.tasks import create_worker

        task = create_worker(service).tasks[TASK]
        while True:
            job_id = jobs.get()
            task.apply(args=[job_id])
            os.write(done_descriptor, b"%d\n" % job_id)


if __name__ == "__main__":
    main(int(sys.argv[1]))
