"""Runs jobs: the engine does the arithmetic, and `jobs` joins it to the ledger."""
