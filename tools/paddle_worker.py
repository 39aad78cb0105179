"""Runs under a real Paddle for `check_writers.py`: one request on each line of input, one reply for each."""

from __future__ import annotations

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import paddle


def predictor(model: Path, runs: list[Any], optimise: bool = False) -> Any:
    from paddle import inference

    parameters = model.with_suffix(".pdiparams")
    config = inference.Config(str(model), str(parameters) if parameters.exists() else "")
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(optimise)
    engine = inference.create_predictor(config)
    for feeds, lods in runs:
        for name, array in feeds.items():
            handle = engine.get_input_handle(name)
            handle.reshape(list(array.shape))
            handle.copy_from_cpu(array)
            if name in lods:
                handle.set_lod(lods[name])
        engine.run()
        yield [np.array(engine.get_output_handle(name).copy_to_cpu()) for name in engine.get_output_names()]


def optimised(model: Path, runs: list[Any]) -> Any:
    return predictor(model, runs, optimise=True)


def jit(model: Path, runs: list[Any]) -> Any:
    paddle.disable_static()
    layer = paddle.jit.load(str(model.with_suffix("")))
    layer.eval()
    for feeds, _ in runs:
        outputs = layer(*map(paddle.to_tensor, feeds.values()))
        yield [each.numpy() for each in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]


def static(model: Path, runs: list[Any]) -> Any:
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()), paddle.static.program_guard(paddle.static.Program()):
        program, _, fetches = paddle.static.load_inference_model(str(model.with_suffix("")), executor)
        for feeds, lods in runs:
            given = dict(feeds)
            for name, lod in lods.items():
                given[name] = paddle.base.create_lod_tensor(
                    feeds[name], [np.diff(each).tolist() for each in lod], paddle.CPUPlace()
                )
            yield list(map(np.array, executor.run(program, given, fetches, return_numpy=False)))


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Paddle prints.
    for request in sys.stdin:
        loader, model, names, lods = json.loads(request)
        arrays = np.load(Path(model).with_name("inputs.npz"))
        runs = [({name: arrays[f"{run}/{n}"] for n, name in enumerate(names)}, lod) for run, lod in enumerate(lods)]
        try:
            results = [each for outputs in globals()[loader](Path(model), runs) for each in outputs]
            np.savez(Path(model).with_name("outputs.npz"), *results)
            print(json.dumps(None), file=replies)
        except Exception:
            print(json.dumps(traceback.format_exc()), file=replies)


if __name__ == "__main__":
    main()
