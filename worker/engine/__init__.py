"""Training, unlearning and the audit. It knows no ledger, Celery or HTTP, so it runs on a bare GPU node."""
