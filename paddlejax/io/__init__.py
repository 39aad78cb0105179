"""Paddle's `paddle.io`. The file formats lie in the private `formats` package."""
