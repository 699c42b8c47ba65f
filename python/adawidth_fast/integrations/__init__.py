"""Thin adapters for other libraries. Each module imports its library, and needs its extra."""
