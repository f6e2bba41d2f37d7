from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Told (stage, done, total) as work goes on. It cancels the work by raising."""


def unwatched(stage: str, done: int, total: int) -> None:
    """Progress for callers that show none."""
