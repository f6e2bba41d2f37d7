"""The only code that joins the ledger and the engine."""
