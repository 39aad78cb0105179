"""The version numbers: our own, that of the Paddle release that we follow, and that of the newest JAX in CI."""

RELEASE = "0.1.0"
PADDLE_RELEASE = "3.3.1"
NEWEST_TESTED_JAX = "0.12.2"
