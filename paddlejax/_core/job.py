"""This process's place in a job, from Paddle's environment variables."""

from __future__ import annotations

import os


class ParallelEnv:
    """What the launcher told this process. Without a launcher, it is rank 0 of 1.

    >>> env = paddle.distributed.ParallelEnv()
    >>> env.rank, env.world_size
    (0, 1)
    """

    def __init__(self) -> None:
        self.rank = self.local_rank = int(os.environ.get("PADDLE_TRAINER_ID", 0))  # Both count over the whole job.
        self.world_size = self.nranks = int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
        self.device_id = self.dev_id = int(os.environ.get("FLAGS_selected_gpus", "0").split(",")[0])  # noqa: SIM112
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.pg_timeout = int(os.environ.get("PADDLE_PG_TIMEOUT", 1_800_000))  # In milliseconds.
        self.device_type, self.nrings = "", 1
