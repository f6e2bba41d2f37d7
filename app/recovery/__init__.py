"""Backups, and making good a ledger or a store that comes from one."""
