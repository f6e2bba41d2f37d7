"""The project's terms in words for people who know no machine learning."""

from collections.abc import Collection

LEVELS = {
    "exact": "the model was computed without their data",
    "audited": "the model was changed to forget them, and passed every test",
    "output_only": "the model no longer names them, but may still hold traces",
}
SUBJECTS = {
    "identity": ("person", "people"),
    "attribute": ("person", "people"),
    "class": ("class", "classes"),
    "photo": ("photo", "photos"),
}
STATUSES = {
    "queued": "Accepted, and waiting its turn.",
    "running": "The model is being changed and tested.",
    "needs_review": "A person must decide how to go on.",
    "certified": "The erasure is done, and certified.",
    "rolled_back": "The result did not pass the audit, so it was thrown away. The model is unchanged.",
    "failed": "Something went wrong, and no certificate was issued.",
    "cancelled": "The request was withdrawn.",
    "not_held": "There was nothing to erase.",
}
STORE_FAULTS = {
    None: "Its current version is missing from the store, or damaged.",
    "restoring": "Its current version is missing from the store, or damaged, so a worker tries to make it again.",
    "lost": "Its current version is missing from the store, or damaged. Restore a backup of it, or retire the model.",
}
SIGNING = "purging and signing"
WITHHELD = "It may hold somebody who has asked to be erased, and is served again once a worker has seen to that."
GATES = {
    "probe": "The model still works",
    "forget_accuracy": "It no longer names them",
    "mia": "Its answers do not reveal them",
    "loss": "It labels them as it labels strangers",
    "utility": "The others are not harmed",
    "cluster": "No trace inside the model",
    "confidence": "No trace in its confidence",
    "membership": "No memory of their photos",
    "age": "No memory of their age",
    "age_scrambled": "Their age is scrambled",
    "each_subject": "Nobody is left behind",
    "record": "None of their data is carried over",
    "declaration": "Nothing contradicts what was declared about the trainer",
    "rows_back": "Their old outputs do not bring them back",
    "mapped": "The source model cannot read them in it",
    "few_shot": "How easily they can be learnt again",
    "absent_from_target": "They are not in the target images",
    "relearning": "They do not come back",
}


def gate_title(name: str) -> str:
    return GATES.get(name, name.replace("_", " ").capitalize())


def naming_rates(known: float | None, strangers: float | None) -> str:
    rates = {"of known people's photos rightly": known, "of the photos that stood for strangers": strangers}
    parts = [f"{share:.1%} {what}" for what, share in rates.items() if share is not None]
    return f"It names {', and '.join(parts)}." if parts else ""


def listed(names: Collection[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in sorted(names)[:most]) + more


def counted(number: int, one: str, several: str) -> str:
    return f"{number:,} {one if number == 1 else several}"
