"""`jit.load`: a saved program of any age as a Layer."""

from __future__ import annotations

import functools
import glob
import os
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._builder.importing import Imported, locate
from paddlejax._builder.spec import InputSpec
from paddlejax._builder.tracing import Trace
from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidArgument, PaddleError
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.placement import runs_on_current_device
from paddlejax._eager.tensor import from_array
from paddlejax._formats import loading
from paddlejax.inference._feeds import check_feed
from paddlejax.nn.layer.layers import Layer
from paddlejax.static import Program
from paddlejax.tensor._operands import as_tensor


def load(
    path: str | os.PathLike[str], *, model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """A Layer, in eval mode, from a saved program's prefix, folder or file. It can be fine-tuned and saved again."""
    model, params = locate(path, model_filename, params_filename)
    programs = {"forward": Imported(loading.load_with_info(model, params), os.fspath(path))}
    if model.suffix in (".json", ".pdmodel"):
        for other in sorted(model.parent.glob(f"{glob.escape(model.stem)}.*{model.suffix}")):
            name = other.stem.removeprefix(f"{model.stem}.")
            if name.isidentifier() and not hasattr(TranslatedLayer, name) and _is_program(other):
                programs[name] = Imported(loading.load_with_info(other), os.fspath(other))
    return TranslatedLayer(programs).eval()


def _is_program(path: Path) -> bool:
    return path.suffix == ".pdmodel" or b'"base_code"' in path.read_bytes()


class TranslatedLayer(Layer):
    """What `jit.load` gives. A call returns a Tensor, or a list of them if the program has several outputs.

    As in the Paddle release that reads each format, `train()` turns on dropout and batch statistics only for a
    `.pdmodel`. Gradients flow in both modes.
    """

    _follows_mode = False  # Whether `train()` does so for every format.

    def __init__(self, programs: dict[str, Imported]) -> None:
        super().__init__()
        self._programs, self._traces, self._members = programs, dict[Any, Trace](), dict[str, str]()
        for program in programs.values():
            for name in [each for each in program.lazy_arrays if each not in self._members]:
                tensor = program.new_tensor(name)
                tensor.name = unique_name.generate(name)  # Optimizers keep their state by name.
                if isinstance(tensor, Parameter):
                    self.add_parameter(member := f"param_{len(self._parameters)}", tensor)
                else:
                    self.register_buffer(member := f"buffer_{len(self._buffers)}", tensor)
                self._members[name] = member

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_programs", ()):
            return functools.partial(self._run, name)
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_traces": {}}

    def forward(self, *inputs: Any) -> Any:
        """Run the saved program."""
        return self._run("forward", *inputs)

    def _run(self, method: str, *inputs: Any) -> Any:
        program, tensors = self._programs[method], list(map(as_tensor, inputs))
        feeds, is_legacy = program.saved.feeds, program.saved.format != "PIR"
        if len(tensors) != len(feeds):
            raise InvalidArgument(f"{program.title} takes {[each.name for each in feeds]}, got {len(tensors)} inputs")
        state = {name: getattr(self, self._members[name]) for name in program.lazy_arrays}
        training = self.training and (is_legacy or self._follows_mode)
        # As in Paddle, a program that was saved with one batch size takes others, if its ops do.
        rebatched = modes.builder is None and any(map(_other_batch, feeds, tensors))
        is_here = runs_on_current_device([each._lazy for each in (*tensors, *state.values())])
        if modes.builder is not None:
            outputs = program.inline(tensors, state, training)
        elif not (training or modes.grad_enabled or rebatched) and program.is_unchanged(state) and is_here:
            results = program.tuned._run([each._value().array() for each in tensors])
            outputs = [from_array(np.array(array) if type(array) is np.ndarray else array) for array, _ in results]
        else:
            try:
                for feed, x in zip(feeds, tensors):
                    shape = (size, *x._shape[1:]) if (size := _other_batch(feed, x)) else x._shape
                    check_feed(feed, np.broadcast_to(np.zeros((), x._dtype), shape), is_legacy)
            except PaddleError as error:
                raise error.within(program.title) from None
            if (key := (method, training, rebatched, *map(id, state.values()))) not in self._traces:
                specs = self._input_spec(method)
                if rebatched:
                    specs = [InputSpec([-1, *s.shape[1:]], s.dtype, s.name) if s.shape else s for s in specs]
                with grad_mode(True):
                    self._traces[key] = Trace(lambda *xs: program.inline(xs, state, training), specs)
            outputs = self._traces[key](*tensors)
        return outputs[0] if len(outputs) == 1 else outputs

    def program(self, method_name: str = "forward") -> Any:
        """A saved method, as a static Program."""
        return Program._of(self._programs[method_name])[0]

    def _statistics(self) -> list[Any]:
        """Batch norm's running means and variances."""
        return [getattr(self, self._members[name]) for each in self._programs.values() for name in each.statistics]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return _specs(self._programs[method_name].tuned.inputs)

    def _output_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return _specs(self._programs[method_name].tuned.outputs)


def _other_batch(feed: Any, x: Any) -> int | None:
    """The input's saved batch size, if that is fixed and not `x`'s."""
    saved = feed.type.shape
    return saved[0] if saved and x._shape and saved[0] not in (-1, x._shape[0]) else None


def _specs(ends: Any) -> list[InputSpec]:
    return [InputSpec(each.shape or (), each.dtype, each.name) for each in ends]
