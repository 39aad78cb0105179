"""Where conditions are plain Python values, rewritten code does what the original does."""

import traceback

import pytest
from converted import define
from hypothesis import given, settings
from hypothesis import strategies as st

from paddlejax.jit._calls import convert

NAMES = st.sampled_from("abc")
EXPRESSIONS = st.recursive(
    NAMES | st.sampled_from("0123"),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *["({} + {}) % 5", "({} and {})", "({} or {} or {})", "(not {})", "({} if {} else {})", "note({})"],
                *[
                    "(({}) < note({}) <= ({}))",
                    "(c := {})",
                    "(({}) in [{}, 2])",
                    "([{}] != [{}])",
                    "sum([a + ({}) for a in (1, b)])",
                    "[{}, {}][({}) % 2]",
                    "(lambda: {})()",
                    "max({}, {})",
                ],
            ]
        ),
        *[inner] * 3,
    ),
    max_leaves=4,
)
SIMPLE = ["{n} = {e}", "{n} = {e}", "{n} += 1", "note({e})", "return {e}", "{n}: int = {e}", "assert {e}", "del {n}"]
COMPOUND = [
    ["if {e}:"],
    ["if {e}:", "else:"],
    ["if {e}:", "elif {n}:", "else:"],
    ["for {n} in range({e}):"],
    ["for {n} in counted(3):", "else:"],
    ["while fuel() and {e}:"],
    ["while fuel():", "else:"],
    ["try:", "except (AssertionError, NameError):", "else:"],
    ["try:", "finally:"],
    ["with Noted():"],
]
PRELUDE = """
log = []
def note(value):
    log.append(value)
    return value
def fuel():
    return note(len(log)) < 40
def counted(n):
    for i in range(n):
        yield note(i)
class Noted:
    def __enter__(self): note("enter")
    def __exit__(self, kind, *rest): return note(kind is AssertionError)
"""


@st.composite
def blocks(draw, depth=0, in_loop=False):
    lines = []
    for _ in range(draw(st.integers(1, 3))):
        if depth < 3 and draw(st.booleans()):
            for header in draw(st.sampled_from(COMPOUND)):
                inner = draw(blocks(depth + 1, in_loop or header.startswith(("for", "while"))))
                lines += [header.format(n=draw(NAMES), e=draw(EXPRESSIONS)), *[f"  {line}" for line in inner]]
        else:
            line = draw(st.sampled_from(SIMPLE + ["break", "continue"] * 2 * in_loop))
            lines.append(line.format(n=draw(NAMES), e=draw(EXPRESSIONS)))
    return lines


def outcome(function, log, arguments):
    log.clear()
    try:
        return function(*arguments), list(log)
    except (AssertionError, NameError) as error:
        return isinstance(error, NameError), list(log)


@settings(max_examples=150)
@given(blocks())
def test_generated_programs_give_the_same_results_and_side_effects(lines):
    names = define(PRELUDE + "\n  ".join(["def f(a, b, c):", *lines, "return a, b, c"]))
    twin = convert(names["f"])
    assert twin.__code__ is not names["f"].__code__
    for arguments in (0, 0, 0), (1, 2, 0), (3, 0, 1), (2, 2, 2):
        assert outcome(twin, names["log"], arguments) == outcome(names["f"], names["log"], arguments)


FEATURES = """
import contextlib, functools
total = 0

class Base:
    def size(self, n): return n + 1

class Child(Base):
    __step = 10
    def size(self, n):
        __local = 2
        if n:
            return super().size(n) + self.__step + (lambda: self.__step * __local)()
        return [super(Child, self).size(i) for i in range(2)]

def inheritance():
    return Child().size(1), Child().size(0)

def scopes():
    global total
    count, total = 0, 0
    def bump(by=2, *, times=3):
        nonlocal count
        for _ in range(times):
            if by: count += by
    for _ in range(2):
        total += 1
        bump()
    return count, total

def doubled(function):
    @functools.wraps(function)
    def wrapper(*args): return 2 * function(*args)
    return wrapper

@doubled
@paddle.no_grad()
def fact(n):
    return n * fact(n - 1) if n else 1

@contextlib.contextmanager
def opened(log):
    if log is not None:
        yield log.append("in")
    log.append("out")

def decorators_and_generators():
    with opened(log := []):
        odd = list(i for i in range(5) if i % 2 and i)
    return fact(3), log, odd

up, down, nested = lambda x: x + 1, lambda x: x - 1, lambda x: lambda y: x * y
def lambdas():
    return up(5), down(5), nested(2)(4), sorted([1, 2], key=lambda x: -x)

def introspection(a=1):
    if a:
        b = 2
    return sorted(locals()), eval("a + b")

def patterns_and_imports():
    for item in [1, (2, 3), {"k": 4}]:
        match item:
            case 1: continue
            case (a, *b): import math as m
            case {**rest}: return a, b, rest, m.floor(2.5)

def lists():
    items = [3, 1, 2, 5]
    items[0] += 1
    del items[-1]
    items[1:2] = [7, 8]
    return items[::-1], items.pop(), list[int], len(items)
"""


@pytest.mark.parametrize(
    "name",
    ["inheritance", "scopes", "decorators_and_generators", "lambdas", "introspection", "patterns_and_imports", "lists"],
)
def test_python_features_survive(name):
    function = define(FEATURES)[name]
    assert (convert(function) is function) == (name == "introspection")
    assert convert(function)() == function()


def test_a_traceback_keeps_the_file_and_the_line():
    function = define("def f(n):\n  for i in range(n):\n    if i:\n\n      return 1 / (i - 1)")["f"]
    with pytest.raises(ZeroDivisionError) as caught:
        convert(function)(3)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.filename, frame.lineno, frame.line) == (function.__code__.co_filename, 5, "return 1 / (i - 1)")


def test_a_function_whose_source_is_missing_or_has_changed_is_left_alone(tmp_path):
    path, names = tmp_path / "edited.py", {"__name__": "edited"}
    exec(compile("def f(x): return x + 1\ndef g(x): return x", str(path), "exec"), names)
    path.write_text("def f(x): return x + 2\n")
    assert convert(names["f"]) is names["f"] and convert(names["g"]) is names["g"]
