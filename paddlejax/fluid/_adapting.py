"""Old signatures over modern functions, and advice for the names that are left out."""

from __future__ import annotations

import ast
import fnmatch
import inspect
from collections.abc import Callable
from typing import Any

import paddlejax
from paddlejax._eager.random import fixed_seed

# Their functions are gathered at import, where a type checker cannot see them.
paddle: Any = paddlejax
F: Any = paddlejax.nn.functional

_REPLACEMENTS = {
    "dynamic_lstm* lstm* BasicLSTMUnit": "paddle.nn.LSTM on padded batches",
    "dynamic_gru gru_unit GRUUnit BasicGRUUnit": "paddle.nn.GRU on padded batches",
    "DynamicRNN StaticRNN rnn": "paddle.nn.RNN",
    "sequence_* lod_* create_*lod*": "padded batches with paddle.nn.functional.sequence_mask",
    "While": "paddle.static.nn.while_loop",
    "Switch IfElse": "paddle.static.nn.case",
    "py_reader PyReader read_file double_buffer": "fluid.io.DataLoader.from_generator",
    "ParallelExecutor": "fluid.Executor",
    "*ranspiler* incubate": "paddle.distributed",
    "metrics evaluator average": "paddle.metric",
    "TracedLayer ProgramTranslator": "paddle.jit.to_static and paddle.jit.save",
    "*crf*": "paddle.text.viterbi_decode",
    "warpctc": "paddle.nn.functional.ctc_loss",
    "*nms* yolo* roi_* *_box box_*": "paddle.vision.ops",
    "*Optimizer Ftrl Dpsgd DecayedAdagrad LarsMomentum ModelAverage": "a class of paddle.optimizer",
    "FC": "fluid.dygraph.Linear",
    "append_op": "the paddle function of that op",
}
_MODERN = ("", ".nn", ".nn.functional", ".nn.initializer", ".static", ".static.nn", ".optimizer.lr", ".io", ".jit")


def advice(module: str) -> Callable[[str], Any]:
    """A `__getattr__` whose error gives the replacement."""

    def missing(name: str) -> Any:
        found = [new for old, new in _REPLACEMENTS.items() if any(fnmatch.fnmatchcase(name, p) for p in old.split())]
        for path in _MODERN:
            home: Any = paddle
            for part in path.split(".")[1:]:
                home = getattr(home, part)
            found += [f"paddle{path}.{name}"] * (name in vars(home))
        use = found[0] if found else "the modern API in paddle, paddle.nn or paddle.static"
        raise AttributeError(f"{module.removeprefix('paddlejax.')} has no {name!r}; use {use}")

    return missing


def activated(x: Any, act: str | None) -> Any:
    """`x` after the activation of that name, with fluid's defaults."""
    return getattr(paddle.fluid.layers, act)(x) if act else x


class OldSignature:
    """Parameters spelt as `old>new=default`, with spaces between.

    The new name `_` marks a tuning hint, which does nothing, and `!` an argument that must keep its default.
    """

    def __init__(self, text: str) -> None:
        self.names, parameters = {}, []
        for word in text.split():
            names, _, default = word.partition("=")
            old, _, new = names.partition(">")
            self.names[old] = new or old
            value = ast.literal_eval(default) if default else inspect.Parameter.empty
            parameters.append(inspect.Parameter(old, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=value))
        self.signature = inspect.Signature(parameters)

    def translate(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """The arguments of a call, under their new names."""
        given, translated = self.signature.bind(*args, **kwargs).arguments, {}
        for old, new in self.names.items():
            value = given.get(old, default := self.signature.parameters[old].default)
            if new == "!" and value is not default and (default is None or value != default):
                raise NotImplementedError(f"fluid's argument {old} is supported only as {default!r}")
            if new not in "_!":
                translated[new] = value
        return translated


def renamed(name: str, function: Callable[..., Any], text: str) -> Any:
    """`function` under an old signature, with `act_` for an activation of its result and `seed_` for its draws."""
    old = OldSignature(text)

    def adapted(*args: Any, **kwargs: Any) -> Any:
        arguments = old.translate(args, kwargs)
        act = arguments.pop("act_", None)
        with fixed_seed(arguments.pop("seed_", 0)):
            return activated(function(**arguments), act)

    adapted.__name__ = adapted.__qualname__ = name
    adapted.__doc__ = function.__doc__
    vars(adapted).update(__signature__=old.signature, _modern=function, _old=old)
    return adapted


def renamed_class(name: str, bases: tuple[type, ...], text: str) -> Any:
    """A subclass whose constructor has an old signature. It keeps `seed_` as its `_seed`."""
    old = OldSignature(text)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        arguments = old.translate(args, kwargs)
        seed = arguments.pop("seed_", 0)
        super(made, self).__init__(**arguments)
        self._seed = seed

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(__init__)["__signature__"] = inspect.Signature([own, *old.signature.parameters.values()])
    made: Any = type(name, bases, {"__init__": __init__, "__doc__": bases[-1].__doc__})
    return made
