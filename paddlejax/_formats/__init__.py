"""Readers and writers of Paddle's file formats."""
