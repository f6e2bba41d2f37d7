"""The device check that every worker runs before it reports to the ledger or claims a job."""

import logging
import os
import sys

from expunge.errors import ExpungeError

UNUSABLE_DEVICE_STATUS = os.EX_CONFIG

log = logging.getLogger(__name__)


def initialize_device() -> dict[str, str]:
    """Log and return the device's description. If it is unusable, log why and exit with UNUSABLE_DEVICE_STATUS."""
    # The API process imports this module for the exit status, and must not load torch.
    from worker.engine.gpu_check import check_device

    try:
        hardware = check_device()
    except ExpungeError as error:
        log.error("%s", error)
        sys.exit(UNUSABLE_DEVICE_STATUS)
    log.info("Worker started on %s", hardware.get("gpu", hardware["device"]), extra={"hardware": hardware})
    return hardware
