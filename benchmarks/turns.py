"""Times steps in worker processes that take turns, so that a busy machine slows them alike."""

import json
import os
import resource
import subprocess
import sys
import time


def serve(make_step):
    """The worker's side. For each request, runs at least that many steps and seconds, and reports their times."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Paddle prints.
    start, step = time.perf_counter(), make_step()
    for count, seconds in map(json.loads, sys.stdin):
        times, values = [], []
        while len(times) < count or sum(times) < seconds:
            before = time.perf_counter()
            values.append(float(step()))
            times.append(time.perf_counter() - before)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps([times, values, time.perf_counter() - start, peak]), file=replies)


class Worker:
    """A process that calls `serve`. After each turn it knows its values, its age and its peak megabytes."""

    def __init__(self, *command, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, text=True, env=os.environ | variables, **pipes)
        self.values = []

    def turn(self, count, seconds=0):
        """The seconds that each step took."""
        time.sleep(0.2)  # The last worker's threads go on spinning for a while.
        print(json.dumps([count, seconds]), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise RuntimeError(f"this failed: {' '.join(self._process.args)}")
        times, values, self.age, self.peak = json.loads(reply)
        self.values += values
        return times

    def __del__(self):
        self._process.kill()
        self._process.wait()
