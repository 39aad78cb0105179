"""Rewrites a function's syntax tree, so that its control flow can go into a graph. `jit/_runtime.py` runs it."""
