"""Certificates: what they state, how they are signed, and how they are verified offline."""
