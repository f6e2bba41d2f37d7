"""`expunge demo`."""
