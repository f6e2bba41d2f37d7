"""`app.recovery.event_types` declares every event that the source can write to the journal."""

import ast
from pathlib import Path

import app
from app.recovery.event_types import FUNCTION_EVENTS, RECORD_TYPES

ROOT = Path(app.__file__).parent.parent
PACKAGES = ("app", "worker", "expunge", "migrations")
# These tables have no row events: `@journaled` functions write the first two, and the rest are not journaled.
TABLES_WITHOUT_ROW_EVENTS = [
    "photos",
    "folded_ids",
    "journal_entries",
    "journal_marks",
    "tallies",
    "uploads",
    "workers",
]


def parse_source(keyword):
    """Return the AST nodes of the source files that contain `keyword`. Unlike an import, this misses no module."""
    sources = (path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return [node for source in sources if keyword in source for node in ast.walk(ast.parse(source))]


def test_every_journaled_function_is_declared_once():
    defined_events = [
        (ast.literal_eval(node.args[0]), ast.literal_eval(node.keywords[0].value))
        for node in parse_source("journaled")
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "journaled"
    ]
    assert sorted(defined_events) == sorted(FUNCTION_EVENTS)


def test_every_table_is_declared_or_has_no_row_events():
    defined_tables = [
        ast.literal_eval(node.value)
        for node in parse_source("__tablename__")
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__tablename__"
    ]
    assert sorted(defined_tables) == sorted([*RECORD_TYPES, *TABLES_WITHOUT_ROW_EVENTS])
