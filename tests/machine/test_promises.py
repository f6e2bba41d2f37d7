from tests.machine.checks import Checks
from tests.machine.running import run_machine

REQUIRED_EVENTS = [
    "request for a photo",
    "healing upset",
    "version by heal",
    *(f"certified for {kind}" for kind in ("identity", "attribute", "embedding")),
    *(f"certificate checked for {recipe}" for recipe in ("exact", "hybrid", "sharded", "finetune")),
]
MAX_EXTRA_SEEDS = 10


def list_missing_events():
    return [event for event in REQUIRED_EVENTS if not Checks.counts[event]]


def test_no_order_of_events_breaks_a_promise():
    run_machine(runs=12, from_seed=0)
    assert Checks.counts["certificate verified"] > 20
    # A rare event may need more runs, and any change to the rules changes what a seed draws.
    for seed in range(1, MAX_EXTRA_SEEDS + 1):
        if list_missing_events():
            run_machine(runs=4, from_seed=seed)
    assert list_missing_events() == []
