"""The ways to run a function of tensors. Each takes and gives dygraph tensors on the tape, so one test serves all."""

import tempfile

import paddlejax as paddle
from paddlejax import static


def eagerly(function, *inputs):
    return function(*inputs)


def converted(function, *inputs):
    return paddle.jit.to_static(function, full_graph=True)(*inputs)


def saved_and_loaded(function, *inputs):
    specs = [static.InputSpec(x.shape, x.dtype, f"x{n}", x.stop_gradient) for n, x in enumerate(inputs)]
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(function, f"{folder}/model", specs)
        results = paddle.jit.load(f"{folder}/model")(*inputs)
    return results if isinstance(results, list) else [results]


def in_a_program(function, *inputs):
    program, feed, starts, ends = static.Program(), {}, [], []

    def fed(x):
        feed[name := f"x{len(feed)}"] = x
        return static.data(name, x.shape, x.dtype).requires_grad_(not x.stop_gradient)

    def fetch(build):
        paddle.enable_static()
        try:
            with static.program_guard(program, static.Program()), paddle.enable_grad():
                variables = build()
            results = iter(static.Executor().run(program, feed, [x for x in variables if x is not None]))
        finally:
            paddle.disable_static()
        return tuple(None if x is None else paddle.to_tensor(next(results)) for x in variables)

    def forward():
        starts.extend(map(fed, inputs))
        ends.extend(function(*starts))
        return ends

    class OnTheTape(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, *_):
            context.set_materialize_grads(False)
            return fetch(forward)

        @staticmethod
        def backward(context, *seeds):
            targets, given = zip(*[(y, seed) for y, seed in zip(ends, seeds) if seed is not None])
            return fetch(lambda: static.gradients(targets, starts, list(map(fed, given))))

    return OnTheTape.apply(*inputs)


ENGINES = ["host", "xla", "default"]  # Dygraph runs under each.
GRAPHS = {"static": in_a_program, "to_static": converted, "saved": saved_and_loaded}  # Under the default engine.


def mapped(function, nest):
    """The nest, with `function` applied to each leaf. Tuples become lists."""
    if isinstance(nest, dict):
        return {key: mapped(function, each) for key, each in nest.items()}
    return [mapped(function, each) for each in nest] if isinstance(nest, (list, tuple)) else function(nest)


def run_in(mode, function, *inputs):
    """`function(*inputs)`, which may give any nest of tensors and plain values. Inputs are tensors, or their data."""
    nest = None

    @paddle.jit.not_to_static
    def flat(*inputs):
        nonlocal nest
        tensors = []
        nest = mapped(lambda x: tensors.append(x) or ... if paddle.is_tensor(x) else x, function(*inputs))
        return tensors

    inputs = [x if paddle.is_tensor(x) else paddle.to_tensor(x) for x in inputs]
    results = iter(GRAPHS.get(mode, eagerly)(flat, *inputs))
    return mapped(lambda x: next(results) if x is ... else x, nest)
