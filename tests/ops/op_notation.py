"""The notation of `tables/`. Real Paddle's interpreters import it too, so it needs only NumPy."""

import zlib
from typing import NamedTuple

import numpy as np

_random = np.random.RandomState(0)  # NumPy promises never to change this generator's stream.


def restart():
    """What is drawn next does not depend on what was drawn before."""
    _random.seed(0)


def real(*shape, low=-2, high=2):
    return np.asarray(_random.uniform(low, high, shape).round(3), "float32")


def positive(*shape):
    return real(*shape, low=0.1, high=0.9)


def whole(*shape, low=-9, high=10, dtype="int64"):
    return np.asarray(_random.randint(low, high, shape, "int64"), dtype)


def flags(*shape):
    return whole(*shape, low=0, high=2, dtype="bool")


def boxes(*shape, scale=1):
    corner = real(*shape, 2, low=0, high=0.4)
    return np.concatenate([corner, corner + real(*shape, 2, low=0.2, high=0.6)], -1) * np.float32(scale)


def i32(*numbers):
    return np.array(numbers, "int32")


def i64(*numbers):
    return np.array(numbers, "int64")


def f32(*numbers):
    return np.array(numbers, "float32")


class Sequences(NamedTuple):
    """An input with a LoD."""

    array: np.ndarray
    lod: list


class Variable(NamedTuple):
    """A tensor given as an attribute of type VAR."""

    array: np.ndarray


class Case:
    """One op with its arguments. Its name changes with them, so a stale answer is never found."""

    def __init__(self, op, *arguments):
        self.op, self.formula = op, None
        with np.printoptions(legacy="1.25" if np.__version__ >= "2" else False, threshold=10**6):
            self.name = f"{op}-{zlib.crc32(repr(arguments).encode()):08x}"
        restart()

    def equals(self, formula):
        """For what Paddle can't run or gets wrong: a function of the inputs gives the answer instead."""
        self.formula = formula
        return self

    def __repr__(self):
        return self.name


class Legacy(Case):
    """A ProgramDesc op. Tensors and other cases fill its input slots, and the rest are attributes.

    `outputs` lists the slots to fetch. `Out*3` holds three tensors, and `Out[]` is a tensor array.
    """

    def __init__(self, op, outputs="Out", /, **arguments):
        super().__init__(op, outputs, arguments)
        listed = {name: value if isinstance(value, list) else [value] for name, value in arguments.items()}
        self.inputs = {
            name: each for name, each in listed.items() if each and isinstance(each[0], (np.ndarray, Sequences, Legacy))
        }
        self.attributes = {name: value for name, value in arguments.items() if name not in self.inputs}
        self.is_array = outputs.endswith("[]")
        words = [word.partition("*") for word in outputs.removesuffix("[]").split()]
        self.outputs = {slot: int(count or 1) for slot, _, count in words}


class Pir(Case):
    """A PIR op with the arguments of `paddle._C_ops`. Paddle writes its program. `keep` picks the outputs to fetch.

    The text "place" stands for the CPU, and "dtype:int32" for that dtype.
    """

    def __init__(self, op, *arguments, keep=None):
        super().__init__(f"1.{op}", arguments, keep)
        self.arguments, self.keep = arguments, keep

    def feeds(self):
        parts = [part for each in self.arguments for part in (each if isinstance(each, list) else [each])]
        return [part for part in parts if isinstance(part, np.ndarray)]
