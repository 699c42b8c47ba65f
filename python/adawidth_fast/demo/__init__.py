"""A code search over the running Python's standard library, which needs no data set."""
