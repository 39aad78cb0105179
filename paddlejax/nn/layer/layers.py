"""The base class of layers and models."""

from __future__ import annotations

import builtins
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax._eager import tape
from paddlejax._eager.dtypes import _SPELLINGS, float_dtype, get_default_dtype, numpy_dtype
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.device._moving import copy_into, move
from paddlejax.device._place import CUDAPlace, current_place
from paddlejax.nn._param_attr import new_parameter
from paddlejax.nn.layer._members import HookRemoveHelper, Members
from paddlejax.tensor._operands import as_tensor, new_tensor

if TYPE_CHECKING:
    from typing import Self

__all__ = ["Layer", "Module"]

_tracers: dict[int, Callable[..., object]] = {}  # What calls a layer, in each thread that `to_static` is tracing in.

_TABLES = ("_parameters", "_sub_layers", "_buffers")
_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
Hook = Callable[..., Any]


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Layer:
    """Holds parameters, buffers and other layers, which are registered by assigning them. Define `forward`.

    >>> class Net(nn.Layer):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.fc = nn.Linear(3, 4)
    ...     def forward(self, x):
    ...         return F.relu(self.fc(x))
    >>> Net()(paddle.ones([5, 3])).shape
    paddle.Size([5, 4])
    """

    training: bool
    _parameters: Members
    _sub_layers: Members
    _buffers: Members

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        self.training, self._dtype = True, dtype
        self._full_name = unique_name.generate(name_scope or _WORD_START.sub("_", type(self).__name__).lower())
        for table in _TABLES:
            setattr(self, table, {})
        self._non_persistable_buffer_names_set: set[str] = set()
        self._forward_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
        self._forward_post_hooks: OrderedDict[int, Hook] = OrderedDict()
        self._state_dict_hooks: OrderedDict[int, Hook] = OrderedDict()
        self._hooks_with_kwargs: set[int] = set()
        self._hooks_always_called: set[int] = set()

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What the layer computes. Call the layer itself, so that its hooks run."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if _tracers and (call := _tracers.get(threading.get_ident())):
            return call(self, inputs, kwargs)
        if self._forward_pre_hooks or self._forward_post_hooks:
            return self._call_with_hooks(inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs, waiting = None, dict(self._forward_post_hooks)

        def after(key: int) -> Any:
            return waiting.pop(key)(self, inputs, *[kwargs] * (key in self._hooks_with_kwargs), outputs)

        try:
            for key, hook in list(self._forward_pre_hooks.items()):
                if key in self._hooks_with_kwargs:
                    inputs, kwargs = hook(self, inputs, kwargs) or (inputs, kwargs)
                elif (result := hook(self, inputs)) is not None:
                    inputs = result if isinstance(result, tuple) else (result,)
            outputs = self.forward(*inputs, **kwargs)
            for key in list(waiting):
                outputs = outputs if (result := after(key)) is None else result
            return outputs
        finally:
            for key in [key for key in waiting if key in self._hooks_always_called]:
                after(key)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. What it returns replaces the inputs."""
        handle = HookRemoveHelper(self._forward_pre_hooks, hook, prepend)
        if with_kwargs:
            self._hooks_with_kwargs.add(handle._hook_id)
        return handle

    def register_forward_post_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs, outputs)` after `forward`. What it returns replaces the outputs."""
        handle = HookRemoveHelper(self._forward_post_hooks, hook, prepend)
        if with_kwargs:
            self._hooks_with_kwargs.add(handle._hook_id)
        if always_call:
            self._hooks_always_called.add(handle._hook_id)
        return handle

    def train(self, mode: bool = True) -> Self:
        """Put this layer and all below it into training mode, which dropout and batch norm read."""
        if not isinstance(mode, bool):
            raise InvalidArgument(f"mode must be a bool, got {type(mode).__name__}")
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Put this layer and all below it into inference mode. Gradients are still tracked; `no_grad` stops that.

        >>> nn.Dropout().eval()(paddle.ones([2])).tolist()
        [1.0, 1.0]
        """
        return Layer.train(self, False)

    # Members

    def __getattr__(self, name: str) -> Any:
        for table in _TABLES:
            if name in (members := vars(self).get(table, ())):
                return members[name]
        return object.__getattribute__(self, name)  # This shows the real error if a property failed.

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if name in _TABLES:
            value = OrderedDict(value)
            own.get(name, {}).clear()
            own[name] = Members(self, value)
            return
        home = next((table for table in _TABLES if name in own.get(table, ())), None)
        if isinstance(getattr(type(self), name, None), property) or not (home or isinstance(value, (Tensor, Layer))):
            object.__setattr__(self, name, value)
            return
        if "_buffers" not in own:
            raise InvalidArgument(f"call super().__init__() before assigning {name}")
        table = "_parameters" if isinstance(value, Parameter) else "_sub_layers" if isinstance(value, Layer) else None
        if table is None and value is not None and (home not in (None, "_buffers") or not isinstance(value, Tensor)):
            raise InvalidType(f"{name} is in the layer's {str(home)[1:]}, so it cannot become a {type(value).__name__}")
        if home and table and home != table:
            del own[home][name]
        if not home and not table:
            self._non_persistable_buffer_names_set.add(name)
        own[table or home or "_buffers"][name] = value

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in vars(self)[table]:
                del vars(self)[table][name]
                self._non_persistable_buffer_names_set.discard(name)
                return
        object.__delattr__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        mirrored = {name for table in _TABLES for name in vars(self)[table]}
        return {name: value for name, value in vars(self).items() if name not in mirrored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update({table: Members(self, state[table]) for table in _TABLES})

    def full_name(self) -> str:
        """The unique name, such as `linear_0`, that its parameters' names start with."""
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
        device: Any = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to register it."""
        parameter = new_parameter(self._full_name, shape, attr, dtype, is_bias, default_initializer)
        return None if parameter is None else move(parameter, device)

    def create_tensor(self, name: str | None = None, persistable: bool | None = None, dtype: Any = None) -> Tensor:
        """An empty tensor named after this layer."""
        tensor = new_tensor([], float_dtype(dtype))
        tensor.name = f"{self._full_name}.{name}" if name else unique_name.generate(f"{self._full_name}._generated_var")
        tensor.persistable = bool(persistable)
        return tensor

    def _check_new_member(self, table: Members, name: str, value: Any, kind: builtins.type) -> None:
        if not isinstance(name, str) or not (value is None or isinstance(value, kind)):
            raise InvalidType(f"expected a name and a {kind.__name__}, got {name!r} and {type(value).__name__}")
        if not name or "." in name or (name not in table and hasattr(self, name)):
            raise KeyError(f"{name!r} is empty, has a dot or is already an attribute")

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Register a parameter, and return it."""
        self._check_new_member(self._parameters, name, parameter, Parameter)
        self._parameters[name] = parameter
        return parameter

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True, **alias: bool) -> None:
        """Register a tensor that is not trained. It is in `state_dict` if `persistable` (or `persistent`).

        >>> layer = nn.Identity()
        >>> layer.register_buffer("steps", paddle.zeros([]))
        >>> list(layer.state_dict()), layer.parameters()
        (['steps'], [])
        """
        persistable = alias.pop("persistent", persistable)
        if alias:
            raise InvalidType(f"register_buffer has no argument {', '.join(alias)}")
        self._check_new_member(self._buffers, name, tensor, Tensor)
        self._buffers[name] = tensor
        hidden = self._non_persistable_buffer_names_set
        (hidden.discard if persistable else hidden.add)(name)

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Register a layer, and return it."""
        if not (sublayer is None or isinstance(sublayer, Layer)):
            raise AssertionError(f"a sublayer must be a Layer or None, got {type(sublayer).__name__}")
        self._sub_layers[name] = sublayer
        return sublayer

    def add_module(self, name: str, module: Any) -> None:
        """`add_sublayer`."""
        self.add_sublayer(name, module)

    def register_parameter(self, name: str, param: Any) -> None:
        """`add_parameter`."""
        self.add_parameter(name, param)

    def _find(self, target: str, table: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_sublayer(path)
        if name not in vars(owner)[table]:
            raise AttributeError(f"{type(owner).__name__} has no {name!r} among its {table[1:]}")
        return vars(owner)[table][name]

    def get_sublayer(self, target: str) -> Any:
        """The layer at a dotted path."""
        return self._find(target, "_sub_layers") if target else self

    def get_parameter(self, target: str) -> Any:
        """The parameter at a dotted path."""
        return self._find(target, "_parameters")

    def get_buffer(self, target: str) -> Any:
        """The buffer at a dotted path."""
        return self._find(target, "_buffers")

    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put a layer at a dotted path. If `strict`, one must be there already."""
        if not target or not isinstance(layer, Layer):
            raise InvalidArgument(f"expected a path and a Layer, got {target!r} and {type(layer).__name__}")
        if strict:
            self.get_sublayer(target)
        path, _, name = target.rpartition(".")
        setattr(self.get_sublayer(path), name, layer)

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The layers directly below, each once, with their names."""
        seen = set()
        for name, layer in self._sub_layers.items():
            if layer is not None and layer not in seen:
                seen.add(layer)
                yield name, layer

    def children(self) -> Iterator[Layer]:
        """The layers directly below."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, layers_set: Any = None, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """All layers below, parents first, with their dotted paths. Those in `layers_set` are left out."""
        seen = set() if layers_set is None else layers_set
        if include_self and self not in seen:
            if remove_duplicate:
                seen.add(self)
            yield prefix, self
        for name, layer in list(self._sub_layers.items()):
            if layer is not None:
                yield from layer.named_sublayers(_dotted(prefix, name), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """All layers below, parents first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(self, memo: Any = None, prefix: str = "", remove_duplicate: bool = True) -> Iterator[Any]:
        """`named_sublayers`, with this layer first."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """`sublayers`, with this layer first."""
        return iter(self.sublayers(include_self=True))

    def _named(self, table: str, prefix: str, deep: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, layer in self.named_sublayers(prefix, True, None, once) if deep else [(prefix, self)]:
            for name, tensor in list(vars(layer)[table].items()):
                if tensor is not None and not (once and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield _dotted(path, name), tensor

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths.

        >>> [name for name, _ in nn.Sequential(nn.Linear(3, 4)).named_parameters()]
        ['0.weight', '0.bias']
        """
        return self._named("_parameters", prefix, include_sublayers, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named("_buffers", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """The parameters, each once. Frozen ones are among them, and so are a batch norm's running statistics.

        >>> [each.shape for each in nn.Linear(3, 4).parameters()]
        [paddle.Size([3, 4]), paddle.Size([4])]
        """
        return [each for _, each in self.named_parameters(include_sublayers=include_sublayers)]

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """The buffers, each once."""
        return [each for _, each in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self, fn: Callable[[Layer], Any]) -> Self:
        """Call `fn` on every layer below, children first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Zero, or drop, the gradients of the trainable parameters."""
        for parameter in self.parameters():
            if parameter.trainable:
                tape.clear_gradient(parameter, set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_gradients`, which by default drops them."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Thaw or freeze every parameter."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    # State

    def register_state_dict_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(state)` at the end of `state_dict`. What it returns replaces the state."""
        return HookRemoveHelper(self._state_dict_hooks, hook)

    def state_dict(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
        *,
        prefix: str = "",
    ) -> Any:
        """The parameters and persistable buffers by dotted path. They are the layer's own tensors, not copies.

        >>> list(nn.BatchNorm2D(3).state_dict())
        ['weight', 'bias', '_mean', '_variance']
        """
        state, prefix = OrderedDict() if destination is None else destination, prefix or structured_name_prefix
        kept = [each for each in self._buffers.items() if each[0] not in self._non_persistable_buffer_names_set]
        for name, tensor in [*self._parameters.items(), *kept]:
            if tensor is not None:
                state[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, layer in self._sub_layers.items():
            if include_sublayers and layer is not None:
                state.update(Layer.state_dict(layer, None, True, f"{prefix}{name}.", use_hook, keep_vars))
        for hook in self._state_dict_hooks.values() if use_hook else ():
            state = state if (result := hook(state)) is None else result
        return state

    def to_static_state_dict(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> Any:
        """`state_dict`, with the buffers that are not persistable too."""
        state = Layer.state_dict(self, destination, include_sublayers, structured_name_prefix, use_hook, keep_vars)
        for path, layer in self.named_sublayers("", True, None, False) if include_sublayers else [("", self)]:
            for name, tensor in layer._buffers.items():
                if tensor is not None and name in layer._non_persistable_buffer_names_set:
                    state[structured_name_prefix + _dotted(path, name)] = tensor if keep_vars else tensor.detach()
        return state

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in. Returns the keys that were missing or of the wrong shape, and those that were not used.

        >>> nn.Linear(3, 4, bias_attr=False).set_state_dict(nn.Linear(3, 4).state_dict())
        ([], ['bias'])
        """
        missing, writes = [], dict[str, tuple[Tensor, Tensor | np.ndarray]]()
        for path, tensor in Layer.state_dict(self, use_hook=False).items():
            key = path if use_structured_name else tensor.name
            if type(given := state_dict.get(key)) is np.ndarray and (given.shape, given.dtype) == tensor._lazy.type:
                writes[key] = tensor, given  # It is copied as the old value goes, so there are never two whole states.
                continue
            value = None if given is None else new_tensor(given)
            if value is None or value._shape != tensor._shape:
                why = (
                    "it is not found in the provided dict"  # Libraries filter the warning by these words.
                    if value is None
                    else f"it has shape {value.shape[:]}, not {tensor.shape[:]}"
                )
                warnings.warn(f"Skip loading for {path}: {why}.", stacklevel=2)
                missing.append(key)
            elif value._dtype != tensor._dtype:
                raise AssertionError(f"{key} has dtype {value._dtype}, but the layer's is {tensor._dtype}")
            else:
                writes[key] = tensor, value
        for tensor, source in writes.values():
            copy_into(tensor, as_tensor(source))
        return missing, [key for key in state_dict if key not in writes]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """`set_state_dict`, which raises if `strict` and the keys differ."""
        if assign:
            raise NotImplementedError("load_state_dict with assign=True")
        keys = _IncompatibleKeys(*self.set_state_dict(state_dict))
        if strict and any(keys):
            raise PreconditionNotMet(f"the state does not suit {type(self).__name__}: {keys}")
        return keys

    # Conversion

    def _convert(self, dtype: Any, floats_only: bool, excluded: Any = None) -> Self:
        wanted = numpy_dtype(dtype)
        excluded = tuple(excluded) if isinstance(excluded, list) else excluded or ()
        for layer in self.sublayers(include_self=True):
            if isinstance(layer, excluded):
                continue
            layer._dtype = wanted.name
            buffers = [each for each in layer.buffers(False) if each._dtype.kind in "fV"]
            for tensor in [*layer.parameters(False), *buffers]:
                if tensor._dtype != wanted and (tensor._dtype.kind in "fV" or not floats_only):
                    for each in [tensor] if tensor._grad is None else [tensor, tensor._grad]:
                        each._store(new_tensor(np.asarray(each._value().numpy()), wanted)._value())
        return self

    def astype(self, dtype: Any = None) -> Self:
        """Convert every parameter, gradient and floating-point buffer in place."""
        if dtype not in _SPELLINGS:
            raise InvalidArgument(f"{dtype!r} is not a dtype")
        return self._convert(dtype, floats_only=False)

    def type(self, dst_type: Any) -> Self:
        """`astype`."""
        return self.astype(dst_type)

    def to(self, device: Any = None, dtype: Any = None, blocking: Any = None, non_blocking: Any = None) -> Self:
        """Move the parameters and buffers, and convert the floating-point ones. Whether to block is only a hint."""
        if isinstance(device, Tensor):
            device, dtype = device.place, device.dtype
        elif device in _SPELLINGS:
            device, dtype = None, device
        if dtype is not None:
            self._convert(dtype, floats_only=True)
        if device is not None:
            for tensor in [*self.parameters(), *self.buffers()]:
                move(tensor, device)
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Move to a GPU, by default the current one."""
        device = current_place().get_device_id() if device is None else device
        return self.to(CUDAPlace(device) if isinstance(device, int) else device)

    def float(self, excluded_layers: Any = None) -> Self:
        """Convert floating-point members to float32, except in layers of the excluded classes."""
        return self._convert("float32", True, excluded_layers)

    def bfloat16(self, excluded_layers: Any = None) -> Self:
        """Convert floating-point members to bfloat16, except in layers of the excluded classes."""
        return self._convert("bfloat16", True, excluded_layers)

    def float16(self, excluded_layers: Any = None) -> Self:
        """Convert floating-point members to float16, except in layers of the excluded classes."""
        return self._convert("float16", True, excluded_layers)

    def double(self) -> Self:
        """Convert floating-point members to float64."""
        return self._convert("float64", True)

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        inside = f"\n{extra}".replace("\n", "\n  ") + "\n" if "\n" in extra else extra
        if lines:
            inside += "".join(f"\n{line}" for line in lines).replace("\n", "\n  ") + "\n"
        return f"{type(self).__name__}({inside})"

    def _describe(self, *leading: Any, name: str | None = None, **settings: Any) -> str:
        """The usual form of `extra_repr`."""
        settings |= {"name": name} if name else {}
        return ", ".join([*map(str, leading), *(f"{key}={value}" for key, value in settings.items())])

    set_dict = load_dict = set_state_dict
    register_forward_hook, create_variable, half = register_forward_post_hook, create_tensor, float16
    get_submodule, set_submodule, register_module = get_sublayer, set_sublayer, add_module
    _modules = property(lambda self: self._sub_layers)
    _helper = property(lambda self: _Helper)


class _Helper:
    """Layers written for Paddle ask `self._helper` for the default dtype."""

    get_default_dtype = staticmethod(get_default_dtype)


Module = Layer
