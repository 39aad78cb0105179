"""Which tensors share storage while a graph is built. A graph has only values, so a write becomes ops."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import paths
from paddlejax._eager.dispatch import _plain, call
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import casting, grad_mode, modes
from paddlejax._eager.paths import Path, Strides, ViewOp
from paddlejax._eager.symbols import Symbol, is_open, sizes_differ
from paddlejax._eager.tensor import Tensor, wrap

if TYPE_CHECKING:
    from paddlejax._builder.block import Block


class Copies:
    """In a Program, as in Paddle's, a view is a copy. A write that was meant for what it was taken from is refused."""

    def __init__(self) -> None:
        self._roots: dict[int, tuple[Tensor, Tensor]] = {}  # Each view, with the tensor that it was taken from.
        self._unread: dict[int, str] = {}  # The views that were written and not read since, and where.
        self._missed: set[int] = set()  # Those of them whose root was read instead.

    def inside(self, block: Block) -> Copies:
        return self

    def add(self, view: Tensor, source: Tensor, step: ViewOp | None = None) -> None:
        self._roots[id(view)] = view, self._roots.get(id(source), (None, source))[1]

    def can_reshape(self, x: Tensor, result: Tensor) -> bool:
        return True

    def layout(self, x: Tensor) -> Strides | None:
        return None

    def origin(self, x: Tensor) -> tuple[Tensor, Path]:
        return x, ()

    def rebind(self, x: Tensor, source: Tensor) -> None:
        block = cast("Block", modes.builder)
        block.bind(x, block.read(source))

    def unshare(self, x: Tensor) -> Tensor:
        return x

    def before_read(self, x: Tensor) -> None:
        if self._unread:
            self._unread.pop(id(x), None)
            self._missed.update(key for key in self._unread if self._roots[key][1] is x)

    def write(self, x: Tensor, symbol: Symbol, line: str) -> None:
        cast("Block", modes.builder).bind(x, symbol)
        if id(x) in self._roots:
            self._unread[id(x)] = line
            self._missed.discard(id(x))

    def require_no_lost_write(self) -> None:
        if lost := self._missed.intersection(self._unread):
            raise InvalidArgument(
                f"the write at {self._unread[lost.pop()]} goes into a view, which in static mode is a copy that "
                "nothing reads. Write to the variable itself, as in x[i, j] = value"
            )

    def merge(self, result: Tensor, sources: Iterable[Any]) -> None:
        """Results of control flow are copies too."""

    def absorb(self, region: Copies | Views) -> None:
        """A region has no notes of its own."""

    def carry(self, entry: Tensor, sources: Iterable[Any]) -> None:
        """Nor is a loop's variable what it started as."""

    def outdate(self, roots: Iterable[Tensor]) -> None:
        """No write outdates a copy."""

    def outdated_roots(self) -> list[Tensor]:
        return []


@dataclass(eq=False)
class _Storage:
    root: Tensor  # It has all the elements, and is always up to date.
    has_views: bool = False
    may_be: list[_Storage] = field(default_factory=list)  # Only a run shows whether it is one of these.


class _Link(NamedTuple):
    tensor: Tensor  # Held, so that no other takes its id.
    storage: _Storage
    path: Path


class Views:
    """In a trace, views act as in eager code: a write goes back to the storage, and other views are taken anew.

    Each block has one of these. A region's notes lie over its parent's, and go with it if it is traced again.
    """

    def __init__(self, block: Block, outer: Views | None = None) -> None:
        self._block = block
        self._links: dict[int, _Link] = outer._links if outer else {}
        self._is_taping: bool = outer._is_taping if outer else modes.grad_enabled
        # A token for the last write to each storage, and under each view's id the one that its value is from.
        self._writes: ChainMap[_Storage | int, object] = outer._writes.new_child() if outer else ChainMap()
        self._lost: ChainMap[_Storage, str] = outer._lost.new_child() if outer else ChainMap()  # Where it was written.
        self.has_rebound = False  # Whether a tensor that outlives the graph left its storage.

    def inside(self, block: Block) -> Views:
        return Views(block, self)

    def _link(self, x: Tensor) -> _Link:
        return self._links.get(id(x)) or self._links.setdefault(id(x), _Link(x, _Storage(x), ()))

    # Making and leaving views

    def add(self, view: Tensor, source: Tensor, step: ViewOp | None = None) -> None:
        _, storage, path = self._link(source)
        if step:
            path = (*path, (step[0], tuple([(name, _held(value)) for name, value in step[1]]), step[2]))
        self._links[id(view)], storage.has_views = _Link(view, storage, path), True
        self._writes.maps[-1][id(view)] = self._writes.get(storage)

    def can_reshape(self, x: Tensor, result: Tensor) -> bool:
        if paths.keeps_order(self._link(x).path):
            return True
        if (layout := self._known_layout(x)) and not is_open(result._shape):
            return layout.can_become(result._shape)
        self._entangle(result, self._link(x).storage)
        return False

    def _known_layout(self, x: Tensor) -> Strides | None:
        _, storage, path = self._link(x)
        if is_open(storage.root._shape, [value for _, attributes, _ in path for _, value in attributes]):
            return None
        return paths.layout(storage.root._lazy.type, path)

    def layout(self, x: Tensor) -> Strides | None:
        """None for a tensor that lies in order. Zeros stand for strides that only a run shows."""
        if paths.keeps_order(self._link(x).path):
            return None
        return self._known_layout(x) or Strides(x._shape, (0,) * x.ndim, 0)

    def origin(self, x: Tensor) -> tuple[Tensor, Path]:
        _, storage, path = self._link(x)
        return storage.root, path

    def _entangle(self, x: Tensor, storage: _Storage) -> None:
        """Whether `x` is a view of that storage depends on sizes that are not known yet."""
        own = self._link(x).storage
        own.may_be.append(storage)
        storage.may_be.append(own)

    def unshare(self, x: Tensor) -> Tensor:
        storage, is_known = self._link(x).storage, self._known_layout(x) is not None
        result = call("assign", x)
        if self._block.owns(x):
            del self._links[id(x)]
            result = x
        if not is_known:
            self._entangle(result, storage)
        return result

    def rebind(self, x: Tensor, source: Tensor) -> None:
        symbol, target, left = self._block.read(source), self._link(source), self._link(x).storage
        is_local = self._block.owns(x) and not self._block.is_argument(x)
        self.has_rebound |= not is_local
        if left.root is x and self._block.owns(x):
            left.root = wrap(x._value())
            self._links[id(left.root)] = _Link(left.root, left, ())
        elif left.root is x:
            self._lost[left] = self._block.line()
        if self._block.owns(x):
            self.add(x, source)
        else:
            self._links[id(x)] = _Link(x, _Storage(x, may_be=[target.storage]), ())
        self._block.bind(x, self._written(x, symbol))

    # Reading and writing

    def before_read(self, x: Tensor) -> None:
        if (link := self._links.get(id(x))) is None:
            return
        if (line := self._lost.get(link.storage)) is not None:
            raise InvalidArgument(
                f"the write at {line} may show in {x.name}, but only a run could tell whether the two share storage. "
                "Write to a clone(), or to the tensor itself"
            )
        if self._is_outdated(link):
            self._writes[id(x)] = self._writes.get(link.storage)
            with building(self._block):
                new = paths.follow(wrap(link.storage.root._value()), link.path)
                self._block.bind(x, self._untaped(x, self._block.operand(new)), is_write=False)

    def _is_outdated(self, link: _Link) -> bool:
        return link.storage.root is not link.tensor and (
            self._writes.get(id(link.tensor)) is not self._writes.get(link.storage)
        )

    def write(self, x: Tensor, symbol: Symbol, line: str) -> None:
        if self._link(x).storage.has_views and not _same_kind(symbol, x._lazy):  # As after `cast_`, it stops sharing.
            self.rebind(x, wrap(symbol))
            return
        self._block.bind(x, self._written(x, symbol))
        _, storage, path = self._link(x)
        if (root := storage.root) is not x:
            if any(op in paths.BY_STRIDES for op, _, _ in path) and self._known_layout(x) is None:
                raise InvalidArgument("a graph can write to a diagonal or to windows only if it knows the sizes")
            whole = paths.write_back(wrap(root._value()), path, wrap(symbol))
            self._block.bind(root, self._untaped(root, self._block.operand(whole)))
        self._writes[storage] = object()
        if not paths.may_overlap(path):
            self._writes[id(x)] = self._writes[storage]
        self._lose(storage.may_be, line, storage)

    def _lose(self, storages: Iterable[_Storage], line: str, written: _Storage) -> None:
        pending, reached = list(storages), {written}
        while pending:
            if (storage := pending.pop()) not in reached:
                reached.add(storage)
                self._lost[storage] = line
                pending += storage.may_be

    def _written(self, x: Tensor, symbol: Symbol) -> Symbol:
        is_untaped = not x.stop_gradient and (x.is_leaf or not modes.grad_enabled)
        return self._untaped(x, symbol) if is_untaped and _same_kind(symbol, x._lazy) else symbol

    def _untaped(self, x: Tensor, symbol: Symbol) -> Symbol:
        """`x`'s next value, for a write that leaves its place on the tape as it is."""
        if not self._is_taping or not (old := self._block.held(x)).carries_gradient:
            return symbol
        with grad_mode(True), casting(None):
            return call("_overwritten", self._block.tensor(old, True), wrap(symbol))._value()

    # Control flow

    def merge(self, result: Tensor, sources: Iterable[Any]) -> None:
        """`result` is one of these, and only a run shows which."""
        self._link(result).storage.may_be += [self._link(x).storage for x in sources if isinstance(x, Tensor)]

    def absorb(self, region: Copies | Views) -> None:
        assert isinstance(region, Views)
        self._lost.update(region._lost.maps[0])
        self.has_rebound |= region.has_rebound

    def carry(self, entry: Tensor, sources: Iterable[Any]) -> None:
        """In the body of a loop, which has been traced, `entry` was one of these."""
        if (storage := self._link(entry).storage) in self._writes or storage in self._lost:
            self._lose([self._link(x).storage for x in sources], f"the loop at {self._block.line()}", storage)

    def outdate(self, roots: Iterable[Tensor]) -> None:
        """An earlier pass through the loop may have written these."""
        self._writes.update({self._link(root).storage: object() for root in roots})

    def outdated_roots(self) -> list[Tensor]:
        """What the region wrote, of the storages whose views it took from outside."""
        links = [link for x, _ in self._block.captures.values() if (link := self._links.get(id(x)))]
        return [root for x, storage, _ in links if (root := storage.root) is not x and id(root) in self._block.written]

    def root(self, x: Tensor) -> Tensor:
        return self._link(x).storage.root


def _same_kind(first: Any, second: Any) -> bool:
    return first.type[1] == second.type[1] and not sizes_differ(first.type[0], second.type[0])


def _held(attribute: Any) -> Any:
    """An attribute as it is now, since the caller's lists and tensors may change."""
    if not is_open(attribute):
        return _plain(attribute)
    if isinstance(attribute, (list, tuple)):
        return tuple(map(_held, attribute))
    return wrap(attribute._value()) if isinstance(attribute, Tensor) else attribute
