"""The service: API, ledger, store and certificates. It never imports torch."""
