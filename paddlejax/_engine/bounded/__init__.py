"""Traces a Graph whose sizes depend on data. Each such size is a run-time value, in an array padded to its bound."""
