"""The two version numbers: our own, and that of the Paddle release that we follow."""

RELEASE = "0.1.0"
PADDLE_RELEASE = "3.3.1"
