"""Export saved programs, and compare the exports with real Paddle's recorded outputs.

    python tools/check_exports.py FOLDER [FOLDER ...] [-k TEXT] [--to jax|stablehlo]

A FOLDER holds cases, at any depth, with the `case.json` and `case.npz` that `check_writers.py` describes. Each export
runs in a process that cannot import paddlejax: `model.py` on every recorded run whose shapes it takes, and the
StableHLO artifact, lowered for CPU, CUDA and TPU, on the first. A program that is refused by name is no failure.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from paddlejax.errors import PaddleError
from paddlejax.interop import export

STANDALONE = """
import json, sys
sys.modules["paddlejax"] = None  # Importing it now fails.
import jax, numpy as np

case, to = sys.argv[1:]
spec, arrays = json.load(open(f"{case}/case.json")), np.load(f"{case}/case.npz")
if to == "jax":
    import model
    params, apply, runs = model.load_params(), jax.jit(model.apply), len(spec["runs"])
    call = lambda *inputs: apply(params, *inputs)
else:
    artifact = jax.export.deserialize(bytearray(open("model.stablehlo", "rb").read()))
    assert set(artifact.platforms) == {"cpu", "cuda", "tpu"}, artifact.platforms
    call, runs = artifact.call, 1
for run in range(runs):
    try:
        outputs = call(*(arrays[f"{run}/in/{name}"] for name in arrays["inputs"]))
    except ValueError as error:
        if run and "this export is for" in str(error):
            continue
        raise
    outputs = outputs if len(arrays["outputs"]) > 1 else [outputs]
    assert len(outputs) == len(arrays["outputs"]), f"there are {len(outputs)} outputs"
    for index, got in enumerate(outputs):
        if isinstance(got, tuple):
            got, sizes = map(np.asarray, got)
            assert (sizes >= 0).all(), f"run {run}, output {index}: the run failed"
            got = got[tuple(map(slice, sizes[: got.ndim]))]
        want = arrays[f"{run}/out/{index}"]
        want = want.astype(got.dtype) if want.dtype == np.float64 else want
        assert got.shape == want.shape, f"run {run}, output {index}: shape {got.shape}, not {want.shape}"
        limit = spec["tolerance"] * np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
        wrong = np.count_nonzero(~np.isclose(got, want, rtol=0, atol=limit, equal_nan=True))
        if wrong and want.ndim == 2 and want.shape[1] == 6:  # Boxes with equal scores may come in any order.
            same = np.isclose(np.asarray(got)[:, None], want, rtol=0, atol=limit).all(-1)
            wrong *= not (same.any(0).all() and same.any(1).all())
        assert not wrong, f"run {run}, output {index}: {wrong} of {want.size} elements differ"
"""


def check(case: Path, to: str) -> tuple[str, str]:
    """The verdict, and its cause."""
    arrays, spec = np.load(case / "case.npz"), json.loads((case / "case.json").read_text())
    with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
        try:
            export(case / spec["model"], out, to, example=[arrays[f"0/in/{name}"] for name in arrays["inputs"]])
        except PaddleError as error:
            return "refused" if "cannot be exported" in error.cause else "FAILED", error.cause
        command = [sys.executable, "-c", STANDALONE, str(case.resolve()), to]
        run = subprocess.run(command, cwd=out, capture_output=True, text=True)
    return ("FAILED", run.stderr.strip().rpartition("\n")[2]) if run.returncode else ("ok", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the cases whose name holds TEXT")
    parser.add_argument("--to", choices=("jax", "stablehlo"), help="default: both")
    args = parser.parse_args()
    cases = [path.parent for folder in args.folders for path in sorted(folder.rglob("case.json"))]
    if not (cases := [case for case in cases if args.k in case.name]):
        parser.error("no case was found")
    counts: Counter[str] = Counter()
    for to in [args.to] if args.to else ["jax", "stablehlo"]:
        for case in cases:
            verdict, cause = check(case, to)
            counts[f"{to} {verdict}"] += 1
            print(f"{verdict:<8}{to:<10}{case.name} {cause}", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    return any(name.endswith("FAILED") for name in counts)


if __name__ == "__main__":
    sys.exit(main())
