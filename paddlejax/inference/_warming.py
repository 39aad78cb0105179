"""Compiles a loaded program for a set of shapes, and keeps a note of them in a cache that is to be shipped."""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import InvalidArgument, PaddleError, Unimplemented
from paddlejax._engine.ahead import FEW_SHAPES, Rehearsal
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.xla import disk_cache, report
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._feeds import LoDArray, shape_of
from paddlejax.inference._shapes import Axis, Box, Shapes, completed, random_array

if TYPE_CHECKING:
    from paddlejax.inference._loaded import LoadedProgram

_MOST_SHAPES = 256  # That are compiled one by one.
_NOTE = ".shapes"
_log = logging.getLogger("paddlejax")


def compile_for(program: LoadedProgram, given: Mapping[str, object]) -> set[str]:
    """Each of `given` is a shape or an example. Returns the keys of the executables in the disk cache."""
    examples = {name: each for name, each in given.items() if isinstance(each, LoDArray) or hasattr(each, "dtype")}
    fixed = {name: shape_of(each) for name, each in examples.items()}
    try:
        shapes = completed(program._saved.feeds, {**given, **fixed})
    except PaddleError as error:
        raise error.within(program._title) from None

    def inputs(sizes: Mapping[Axis, int]) -> list[object]:
        made = made_up(program._saved, {name: [sizes[name, n] for n in range(len(x))] for name, x in shapes.items()})
        return list((made | examples).values())

    def runs(sizes: Mapping[Axis, int]) -> bool:
        run = np.errstate(all="ignore")(paddle_semantics(functools.partial(Host().run, program._saved.graph)))
        try:
            return bool(program._run(inputs(sizes), run))
        except PaddleError:
            return False

    def cover(box: Box, copies: int) -> set[str]:
        is_complete = box.size <= FEW_SHAPES
        samples = box.whole() if is_complete else box.samples()
        rehearsal = Rehearsal((functools.partial(program._run, inputs(each)) for each in samples), is_complete)
        try:
            if rehearsal.compile():
                return {key for ready in rehearsal.seen for key in ready.keys}
        except PaddleError as error:
            raise error.within(program._title) from None
        if len(box.varying) == 1 and copies * box.size > _MOST_SHAPES:
            cause = f"padding cannot serve these sizes, and {copies * box.size} shapes are too many to compile singly"
            advice = f"a larger step or a larger first size may let it, or else list at most {_MOST_SHAPES}"
            raise Unimplemented(f"{program._title}: {cause}; {advice}")
        parts = box.split()
        return set[str]().union(*[cover(each, copies * len(parts)) for each in parts])

    return set() if settings.engine() == "host" else cover(Box.of(shapes, runs), 1)


def made_up(saved: SavedProgram, shapes: Mapping[str, Sequence[int]]) -> dict[str, object]:
    """Random inputs. One that has a LoD is a single sequence."""
    rng, inputs = np.random.default_rng(0), dict[str, object]()
    for feed in saved.feeds:
        assert feed.type
        inputs[feed.name] = array = random_array(feed.name, shapes[feed.name], feed.type.dtype, rng)
        if array.ndim and (levels := saved.lod_levels.get(feed.name, 0)):
            inputs[feed.name] = LoDArray(array, [[0, 1]] * (levels - 1) + [[0, len(array)]])
    return inputs


def fill_cache(program: LoadedProgram, given: Mapping[str, object], is_shared: bool) -> int:
    """Compile, and leave a note that has each later load do so from the cache. Returns the number of executables."""
    if settings.engine() == "host" or not settings.cache_folder():
        raise InvalidArgument("there is no cache to fill under PADDLEJAX_ENGINE=host, or an empty PADDLEJAX_CACHE_DIR")
    keys, key = compile_for(program, given), _note_key(program._saved)
    asked = _spelt(completed(program._saved.feeds, given))
    earlier = [each for each in json.loads(disk_cache.read(key, _NOTE) or "{}").get("shapes", ()) if each != asked]
    note = {"shapes": [*earlier, asked], "made_for": _circumstances(program)}
    disk_cache.write(key, json.dumps(note).encode(), _NOTE)
    disk_cache.confirm([(key, _NOTE), *[(each, disk_cache.EXECUTABLE) for each in keys]], is_shared)
    return len(keys)


def follow_note(program: LoadedProgram) -> None:
    """Make ready whatever `fill_cache` was asked for. What the cache lacks is compiled now, and not in a request."""
    if not (content := disk_cache.read(_note_key(program._saved), _NOTE)):
        return
    note, before = json.loads(content), report.compiled_ahead()
    try:
        for shapes in note["shapes"]:
            compile_for(program, {name: list(map(_choices, axes)) for name, axes in shapes.items()})
    except PaddleError as error:
        _log.warning("the shapes that %s was warmed for do not suit it: %s", program._title, error)
    if count := report.compiled_ahead() - before:
        changed = [name for name, value in _circumstances(program).items() if note["made_for"].get(name) != value]
        cause = f"was warmed with another {', '.join(changed)}" if changed else "lacks them"
        _log.warning("loading %s compiled %d executables, since the cache %s", program._title, count, cause)


def _circumstances(program: LoadedProgram) -> dict[str, str]:
    prepared = program._prepared()
    options = program._fuse, str(program._precision), prepared.numerics
    return disk_cache.circumstances(prepared.device) | {"precision or ir_optim": str(options)}


def _note_key(saved: SavedProgram) -> str:
    """It names only shapes, so it need not tell all programs apart. New weights keep their note."""
    ends = [(name, str(value.type)) for name, value in (*[(x.name, x) for x in saved.feeds], *saved.parameters.items())]
    return repr((sorted(ends), saved.output_names, sorted(saved.op_counts.items())))


def _spelt(shapes: Shapes) -> dict[str, list[object]]:
    return {
        name: [{"range": [x.start, x.stop, x.step]} if isinstance(x, range) else list(x) for x in axes]
        for name, axes in shapes.items()
    }


def _choices(spelt: dict[str, list[int]] | list[int]) -> Sequence[int]:
    return range(*spelt["range"]) if isinstance(spelt, dict) else spelt
