"""`jit.save`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from paddlejax._builder.exporting import chosen_format, exported, files_of
from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._core.files import write_together
from paddlejax._core.graph import values_in
from paddlejax._eager.graph_mode import building
from paddlejax._eager.parameter import Parameter
from paddlejax._formats.saved import ParameterInfo, SavedProgram
from paddlejax.jit._function import StaticFunction, capture_whole
from paddlejax.jit._layers import evaluating
from paddlejax.jit._loading import TranslatedLayer
from paddlejax.nn.layer.layers import Layer

_HINTS = ("clip_extra", "combine_params", "skip_prune_program", "with_hook")


def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    format: str | None = None,
    input_names_after_prune: Sequence[str] | None = None,
    separate_parameters: bool = False,
    skip_forward: bool = False,
    **configs: Any,
) -> None:
    """Write a Layer in eval mode, or a function, as `path.json` and `path.pdiparams`, for any Paddle to serve.

    `format="pdmodel"` writes the older program file. Each other `to_static` method of a Layer is saved as `path.NAME`.
    `clip_extra`, `combine_params`, `skip_prune_program` and `with_hook` change nothing that the files compute.

    >>> paddle.jit.save(nn.Linear(3, 4), "net", input_spec=[paddle.static.InputSpec([None, 3])])
    >>> paddle.jit.load("net")(paddle.ones([5, 3])).shape
    paddle.Size([5, 4])
    """
    if configs.pop("output_spec", None) is not None:
        raise Unimplemented("jit.save with output_spec; save a function that returns just those outputs")
    if unknown := sorted(configs.keys() - _HINTS):
        raise InvalidArgument(f"jit.save has no option {', '.join(unknown)}")
    if not callable(layer):
        raise InvalidType(f"jit.save takes a Layer or a function, got {type(layer).__name__}")
    if not isinstance(input_spec, list | tuple | None):
        raise InvalidType(f"input_spec must be a list or a tuple, got {type(input_spec).__name__}")
    format = chosen_format(format)
    with evaluating(layer) as owner, building(None):
        names = (
            {id(x): key for key, x in owner.state_dict().items()} if owner is not None and format == "pdmodel" else {}
        )
        programs = {} if skip_forward else {"": _traced(layer, input_spec, names, format, input_names_after_prune)}
        programs |= {f".{name}": _traced(each, None, names, format) for name, each in _other_methods(layer).items()}
    if separate_parameters and len(programs) > 1:
        raise Unimplemented("jit.save with separate_parameters for several methods, which would share one __model__")
    groups = [
        files_of(each, os.fspath(path) + suffix, format, separate_parameters) for suffix, each in programs.items()
    ]
    write_together({file: content for group in groups for file, content in group.items()})


def _other_methods(layer: Any) -> dict[str, StaticFunction]:
    """Those that know their inputs."""
    kinds = type(layer).__mro__ if isinstance(layer, Layer) else ()
    names = {name for each in (layer, *kinds) for name, x in vars(each).items() if isinstance(x, StaticFunction)}
    methods = {
        name: getattr(layer, name) for name in sorted(names) if kinds and name != "forward" and name.isidentifier()
    }
    return {name: each for name, each in methods.items() if each._input_spec is not None or each._last is not None}


def _traced(target: Any, input_spec: Any, names: dict[int, str], format: str, kept: Any = None) -> SavedProgram:
    if input_spec is None and isinstance(target, TranslatedLayer):
        input_spec = target._input_spec()
    capture = capture_whole(target, input_spec)
    trace, stored = capture.trace, {}
    for value, x in trace.outer.items():
        is_parameter = isinstance(x, Parameter)
        info = ParameterInfo(names.get(id(x), ""), is_parameter, is_parameter and x.trainable)
        stored[value] = x.name, x._value().numpy(), info
    # As in Paddle, a dict's values come in the order of its keys.
    results = trace.graph.outputs[: trace.count]
    ordered = values_in(jax.tree.leaves(capture._tree.fill(iter(results))))
    if not (ordered := ordered if len(ordered) == len(results) else values_in(results)):
        raise InvalidArgument("there is nothing to save: the function returns no tensor")
    feeds = [each for each in trace.feeds if kept is None or each.name in kept]
    graph = replace(trace.graph, inputs=tuple(feeds), outputs=ordered)
    return exported(graph, stored, [value for values in trace.sources for value in values], format)
