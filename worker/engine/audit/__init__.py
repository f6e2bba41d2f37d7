"""Judges a candidate from its files."""
