"""Erases classes from a source model while it adapts to a domain that lacks them, without the source data."""
