"""Seconds from a process's start to its import, first result and 200th step, with an empty cache and a warm one."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from against_paddle import OURS, SET_UPS, prepared

STEPS = 200


def job(group, name):
    import workloads

    marks, steps = [time.time()], workloads.GROUPS[group][name]()
    for count in 1, STEPS - 1:
        for _ in range(count):
            next(steps)
        marks.append(time.time())
    print(*marks)


def run(python, group, name, **variables):
    start, command = time.time(), [*python, __file__, "--work", group, name]
    output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, env=os.environ | variables)
    return [float(mark) - start for mark in output.splitlines()[-1].split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", help="a Python that has Paddle 3")
    parser.add_argument("-k", default="", help="only the work whose name holds this")
    options = parser.parse_args()
    print("| Job | Empty cache | Warm cache | Paddle |\n| --- | --- | --- | --- |")
    with prepared(options.real) as groups:
        for group in "Saved programs", "Training steps":
            for name in (each for each in groups[group] if options.k in each and "OCR" not in each):
                with tempfile.TemporaryDirectory() as cache:
                    runs = [run(OURS, group, name, PADDLEJAX_CACHE_DIR=cache) for _ in range(2)]
                runs.append(run([options.real], group, name, **SET_UPS[1]))
                cells = (" / ".join(f"{mark:.1f}" for mark in marks) for marks in runs)
                print(f"| {group}: {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    job(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main()
