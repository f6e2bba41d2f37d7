"""Expunge's command line and Python client."""

DEFAULT_URL = "http://127.0.0.1:8000"
