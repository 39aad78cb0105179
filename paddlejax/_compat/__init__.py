"""Paddle's private paths and helpers, which libraries import."""
