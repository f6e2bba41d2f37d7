"""Settings of the Hugging Face client, through which timm and transformers download."""

import os

from huggingface_hub import constants

# httpcore2 connects with epoll, which refuses to wait for more than 2**31 milliseconds.
LONGEST_WAIT_SECONDS = 24 * 86_400


def cap_timeouts() -> None:
    """Users of mirrors are told to set timeouts of decades, with which every download would fail at once."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if getattr(constants, name) > LONGEST_WAIT_SECONDS:
            setattr(constants, name, LONGEST_WAIT_SECONDS)
            # A child process reads the variable afresh.
            os.environ[name] = str(LONGEST_WAIT_SECONDS)
