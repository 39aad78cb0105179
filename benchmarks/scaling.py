"""How many times a step's time and a process's peak memory grow, at ten times the batch, the depth or the length."""

import argparse
import sys
import tempfile
from statistics import median

from against_paddle import OURS, SET_UPS
from turns import Worker, serve

WORK = {
    "Training a transformer of 2 layers of 128 on 8x48 tokens": ("batch", "depth", "length"),
    "Training an LSTM of 128 on 8x48 tokens": ("length",),
    "Training LeNet on 64 images": ("batch",),
    "ResNet-18 as a Layer, on one image of 128x128": ("batch",),
}


def steps(number, batch=1, depth=1, length=1):
    import workloads as w

    texts = w.texts(8 * batch, [48 * length] * 4)
    return [
        lambda: w.fit(w.Text(w.encoder(2 * depth, 128, 4), 128), texts),
        lambda: w.fit(w.Text(w.nn.LSTM(128, 128), 128), texts),
        lambda: w.fit_images(w.models.LeNet(), 64 * batch, 1, 28, 28),
        lambda: w.classify(w.models.resnet18(), batch, 3, 128, 128),
    ][number]().__next__


def measure(python, number, larger):
    """Milliseconds and megabytes."""
    with tempfile.TemporaryDirectory() as cache:
        worker = Worker(*python, __file__, "--work", str(number), *larger, PADDLEJAX_CACHE_DIR=cache, **SET_UPS[1])
        worker.turn(*(40, 4) if python is OURS else (2,))
        return 1e3 * median(worker.turn(3, 1)), worker.peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", help="a Python that has Paddle 3")
    pythons = OURS, [parser.parse_args().real]
    print("| Work | Ten times the | ms | Paddle's ms | Peak MB | Paddle's MB |\n" + "| --- " * 6 + "|")
    for number, (name, axes) in enumerate(WORK.items()):
        small = [measure(python, number, []) for python in pythons]
        for axis in axes:
            pairs = list(zip(small, [measure(python, number, [axis]) for python in pythons]))
            cells = (f"{a[n]:.0f} to {b[n]:.0f} ({b[n] / a[n]:.1f})" for n in (0, 1) for a, b in pairs)
            print(f"| {name} | {axis} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        serve(lambda: steps(int(sys.argv[2]), **dict.fromkeys(sys.argv[3:], 10)))
    else:
        main()
