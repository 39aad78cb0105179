"""Builds a Graph from calls of ops, and runs one on Tensors. Static mode and `to_static` both rest on it."""
