"""Notebook support: HTML displays, which need no IPython, and the extension. See docs/jupyter.md."""
