"""Finding, decoding and caching photos."""
