"""What a checkpoint may hold beside its weights."""

import argparse
import array
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import ipaddress
import os
import pathlib
import pickle
import re
import time
import tracemalloc
import types
import uuid

import numpy as np
import pytest
from test_checkpoints import Call, loaded, saved

import paddlejax as paddle
from paddlejax.errors import InvalidArgument

protocols = pytest.mark.parametrize("protocol", [2, 3, 4])
ZONE = datetime.timezone(datetime.timedelta(hours=8), "Beijing")
PLAIN = [
    argparse.Namespace(rate=0.1, data=pathlib.Path("a/b"), inner=types.SimpleNamespace(mean=np.ones(1))),
    *(pathlib.PureWindowsPath("c:/a"), pathlib.PurePosixPath("/a")),
    *(datetime.datetime(2020, 1, 2, 3, tzinfo=ZONE), datetime.date(2020, 1, 2), datetime.time(1, 2)),
    *(datetime.timedelta(1, 2, 3), datetime.UTC, time.gmtime(0)),
    *(decimal.Decimal("1.10"), fractions.Fraction(1, 3), 1j, uuid.UUID(int=7), ipaddress.ip_network("10.0.0.0/8")),
    *(collections.deque([1, 2], 5), collections.defaultdict(list, a=[1]), collections.Counter("aab")),
    *(collections.ChainMap({1: 2}), collections.UserDict(a=1), collections.OrderedDict(a=1)),
    *(range(1, 10**12, 3), slice(1, None), ..., {1}, frozenset([(1, 2)]), b"", bytearray(b"\xff"), bytearray()),
    *(array.array("f", [1.5]), int, type(None), {datetime.date(2020, 1, 2): {uuid.UUID(int=1)}}),
    *(np.float32, np.dtype("int8"), np.str_(""), np.str_("a"), np.datetime64("2020-01-02"), np.timedelta64(3, "ms")),
    *(np.array([(1, [2, 3])], "i4,(2,)f8"), np.array([None, {"a": 1}]), np.array(["a"]), np.eye(2, dtype="bool").T),
    *(paddle.float32, paddle.bool, paddle.int16, paddle.uint8, paddle.bfloat16),
]


@protocols
def test_plain_data_comes_back_whole(protocol):
    state = loaded(saved({"w": paddle.ones([2]), "plain": PLAIN}, protocol=protocol))
    assert [(type(each), repr(each)) for each in state["plain"]] == [(type(each), repr(each)) for each in PLAIN]


def test_tensors_and_dtypes_are_found_inside_anything():
    inner = argparse.Namespace(
        best=collections.deque([paddle.ones([1])]), dtype=paddle.int64, shape=paddle.ones([3]).shape
    )
    back = loaded(saved({"w": paddle.ones([2]), "rest": {"inner": inner}}))["rest"]["inner"]
    assert (type(back.best[0]), back.best[0].tolist(), back.dtype, back.shape) == (
        paddle.Tensor,
        [1],
        paddle.int64,
        [3],
    )


def test_the_random_state_is_restored():
    data, expected = saved({"random": paddle.get_rng_state()}), paddle.rand([2]).tolist()
    paddle.set_rng_state(loaded(data)["random"])
    assert paddle.rand([2]).tolist() == expected and b"paddlejax" not in data


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Run:
    rate: float
    parent: object = None

    @dataclasses.dataclass(slots=True)
    class Step:
        count: int


class Settings(dict):
    __getattr__ = lambda self, name: self[name] if name in self else object.__getattribute__(self, name)  # noqa: E731


class History(list): ...


Point = collections.namedtuple("Point", "x y")
OTHERS = [Run(0.5), Run.Step(3), Colour.RED, Settings(a=1), History([1]), Point(1, 2), {Point(1, 2): 3}, Run]
OTHERS += [re.compile("a+"), os.path.join]


@protocols
def test_other_objects_are_placeholders_and_are_saved_again_as_they_were(protocol):
    others = loaded(saved(OTHERS, protocol=protocol))
    run, step, colour, settings, history, point, table, *_ = others
    assert repr(run) == f"<placeholder for {__name__}.Run>" and isinstance(run, paddle.io.Placeholder)
    assert "Run.Step" in repr(step) and "Colour" in repr(colour) and "Settings" in repr(settings)
    assert (vars(run), step.count, settings.a) == ({"rate": 0.5, "parent": None}, 3, 1)
    assert (settings, history, point, table[1, 2]) == ({"a": 1}, [1], (1, 2), 3)
    with pytest.raises(AttributeError, match=r"Run> has no attribute 'method'"):
        run.method()
    for each in (others, copy.deepcopy(others), pickle.loads(pickle.dumps(others))):
        originals = pickle.loads(saved(each, protocol=protocol))
        assert (originals, list(map(type, originals))) == (OTHERS, list(map(type, OTHERS)))
    run.rate = step.count = 7
    assert pickle.loads(saved([run, step])) == [Run(7), Run.Step(7)]


def test_weights_inside_and_beside_other_objects_are_usable():
    net, other = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 2)
    odd = [np.random.default_rng(0), functools.partial(max, 1), collections.defaultdict(Run, a=1), ValueError("no")]
    state = loaded(saved(Settings(model=Settings(net.state_dict()), run=Run(net.bias), odd=odd)))
    other.set_state_dict(state["model"])
    assert (other.weight.tolist(), state.run.rate.tolist(), state.odd[2]) == (net.weight.tolist(), [0, 0], {"a": 1})


def test_objects_that_hold_themselves():
    root = Settings(name="root")
    root["child"], root["all"] = Run(0.5, root), [root]
    back = loaded(saved(loaded(saved(root))))
    assert back["child"].parent is back is back["all"][0]


def test_an_attack_is_not_run_and_costs_no_weights(tmp_path):
    data = saved({"w": paddle.ones([1]), "x": Call(os.mkdir, (str(tmp_path / "ran"),))})
    with pytest.warns(UserWarning, match="mkdir"):
        assert loaded(data)["w"].tolist() == [1]
    assert not list(tmp_path.iterdir())


def test_a_module_that_a_file_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    assert repr(loaded(b"cplanted\nThing\n)R.")) == "<placeholder for planted.Thing>"


MANY, LARGE = range(10**8), list(range(20_000))


@pytest.mark.parametrize(
    "data",
    [
        *(pickle.dumps(Call(kind, (MANY,))) for kind in (list, tuple, set, collections.deque, collections.Counter)),
        *(pickle.dumps(Call(kind, ([MANY],))) for kind in (dict, collections.OrderedDict)),
        *(pickle.dumps(Call(kind, (10**8,))) for kind in (bytes, bytearray, np.ndarray)),
        pickle.dumps(Call(fractions.Fraction, ("1e100000000",))),
        pickle.dumps([Call(list, (LARGE,)) for _ in range(2000)]),
        b"\x80\x05\x96" + (10**8).to_bytes(8, "little"),
        b"\x80\x02Nr" + (10**8).to_bytes(4, "little") + b".",
        b"\x80\x02]q\x00Na" + b"cbuiltins\nslice\nK\x00K\x00\x86Rh\x00s" * 25 + b".",
    ],
    ids=len,
)
def test_a_small_file_cannot_take_much_memory(data):
    loaded(saved(1))
    tracemalloc.start()
    try:
        paddle.load(io.BytesIO(data))
    except InvalidArgument:
        pass
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6
