"""With `full_graph=True`, one graph gives the eager answers and gradients on every path."""

import pytest
from converted import assert_same, define, floats
from hypothesis import given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax.static import InputSpec

PROGRAMS = define("""
import math

def elif_chain(x):
    if x.sum() > 5:
        y, kind = x * 2, 0
    elif x.sum() > 0:
        note = "only here"
        y, kind = x.tanh(), 1
    else:
        note = 3
        y, kind = -x, 2.5
    return y * kind

def guard_clauses(x):
    if x.sum() < 0:
        return x * x, {"scale": 0}
    if x.max() > 1:
        if x.min() > 1:
            return x / x.max(), {"scale": 2}
        x = x + 1
    return x, {"scale": 1}

def bound_in_one_branch(x):
    if x.sum() > 0:
        extra = x * 3
    return x + extra if x.sum() > 0 else x

def logic(x, missing=None):
    if missing is not None and missing.sum() > 0 or not x.sum() > 0 and x.shape[0] > 1:
        return x - 1
    return x * 2 if 0 < x.mean() <= 1 or x.shape[0] > 3 and x[3] > 0 else x * 5

def doubling(x):
    steps, total = 0, 0
    while x.abs().sum() < 40:
        x = x * 2
        steps += 1
        total += x.mean()
    return x + total, steps

def break_and_continue(x):
    i = 0
    while True:
        i += 1
        if i % 2 == 0:
            continue
        x = x * 1.5
        if x.abs().sum() > 12:
            break
        x = x + 0.25
    return x, i

def return_from_nested_loops(x):
    for i in range(x.shape[0]):
        for j in range(i, x.shape[0]):
            if x[i] + x[j] > 3:
                return x[i] * x[j], i, j
    return x.sum(), -1, -1

def for_else(x):
    for i in range(30):
        x = x + 0.125
        if x.min() > 2:
            break
    else:
        x = -x
    return x, i

def python_loop_that_a_tensor_ends(x):
    steps = {0: paddle.tanh, 1: paddle.exp, 2: paddle.square}
    for i in range(26):
        if x.sum() > 2:
            break
        x = steps[i % 3](x)
    for step in steps.values():
        x = step(x)
        if x.mean() < 0.8:
            return x * 2
    return x

def ranges(x):
    total = paddle.zeros([])
    for i in range(len(x) - 1, -1, -2):
        total = total * 2 + x[i]
    for i in reversed(range(1, x.shape[0])):
        total = total * 2 - x[i]
    return total

def rows(x):
    total = 0.0
    for i, (a, b, c) in enumerate(zip(x, x[1:], [1.0, 2.0]), 1):
        total = total + i * a * b + c
    return total + x.sum()

def appending(x):
    outs = [x]
    alias = outs
    while outs[-1].abs().sum() < 20:
        outs.append(outs[-1] * 3)
    alias.append(x)
    return paddle.stack(outs), paddle.concat(alias), len(outs), sum(outs), outs

def filtering(x):
    kept = []
    for value in x:
        if value < 2.5:
            kept.append(value * value)
    total = x.sum()
    for i, value in enumerate(kept):
        total = total + value * i
    return total, (kept[0] if kept else x[0])

def editing_a_list(x):
    items = [x[0] * 2]
    for value in x:
        items = items + [value]
    last = items.pop()
    items[0] = items[-1] + last
    items.insert(1, last * 7)
    return paddle.stack(items[::-1] + items[1:3])

def growing(x):
    while x.shape[0] < 6:
        x = paddle.concat([x, x[-1:] * 2])
    return x

def starting_from_none(x):
    state = None
    for value in x:
        state = value if state is None else state * value + 1
    return state

class Holder: pass
def advance(holder, cache):
    holder.h = holder.h * 2
    cache["count"] += 1

def attributes_and_items(x):
    holder, cache = Holder(), {"count": 0, "pair": [x, x]}
    holder.h = x
    while holder.h.abs().sum() < 9:
        advance(holder, cache)
        if holder.h.sum() > 0:
            cache["pair"][1] = holder.h + 1
    return holder.h, cache

def in_place(x):
    y = x * 1
    for i in range(x.shape[0]):
        if y[i] < 0.7:
            y[i] = y[i] * 10
    return y

def builtins(x):
    n = int(x.abs().sum())
    top = max(x[0], x[-1], 0.5) + min(len(x), 2) + [x[0], x[-1] * 2][n % 2]
    return top * float(x.sum()) + x.mean().item(), n, bool(x.sum() > 0)

def shapes(x):
    if x.shape[0] > 9:
        raise ValueError(f"too long: {x.shape}")
    label = f"{x.shape[0]:3d} rows"
    if x.shape == x[:3].shape and x.shape[0] not in (1, 2) or x.shape != x.shape:
        x = x / math.sqrt(x.shape[0])
    return x * (x.shape[0] - 2 or 7) + math.ceil(x.shape[0] / 2)

def comprehension(x):
    doubled = ()
    for value in [x[i] * i for i in range(len(x))]:
        doubled += (value * 2,)
    return paddle.stack(doubled) * (2 if any(y.sum() > 1 for y in (x, -x)) and all([x[0] > 0, 1]) else 3)

def arrays(x):
    array, items = paddle.tensor.create_array("float32"), []
    for i in range(x.shape[0]):
        array.append(x * i)
        paddle.tensor.array_write(array[-1] + 1, i, items)
    return paddle.concat(array) * paddle.concat(items)

class Signed:
    def __init__(self, x):
        self.value = x if x.sum() > 0 else -x

def constructor(x):
    return Signed(x).value

def jumps_in_with_and_try(x):
    try:
        with paddle.enable_grad():
            if x.sum() > 0:
                return x * 2
    finally:
        y = 3
    return x * y
""")
CASES = [name for name, value in PROGRAMS.items() if callable(value) and name not in ("Holder", "Signed", "advance")]
INPUTS = [(0.5, 0.25), (-1.0, -2.0, 0.5), (2.0, 3.0, 4.0, 30.0), (0.5, 2.5)]


def with_gradient(function, values):
    x = floats(*values)
    x.stop_gradient = False
    result = function(x)
    (result[0] if isinstance(result, tuple) else result).sum().backward()
    return result, x.grad


@pytest.mark.parametrize("name", CASES)
def test_one_graph_serves_every_path(name):
    static = paddle.jit.to_static(PROGRAMS[name], [InputSpec([None])], full_graph=True)
    for values in INPUTS:
        assert_same(with_gradient(static, values), with_gradient(PROGRAMS[name], values))
    assert static.get_traced_count() == 1


TERMS = st.sampled_from(["a", "b", "n", "1", "len(kept)", "box['k']", "kept[-1]"])
VALUES = st.builds(str.format, st.sampled_from(["{}", "({} + {}) % 7", "({} if {} > 2 else 3)"]), TERMS, TERMS)
TESTS = st.builds(str.format, st.sampled_from(["{} > 2", "{} % 2", "1 < {} < 5", "not {} or {} > 3"]), VALUES, VALUES)
SIMPLE = ["a = {v}", "b = b + {v}", "n += 1", "box['k'] = {v}", "kept.append({v})", "if {t}: return {v}, 0, n"]
COMPOUND = [["if {t}:"], ["if {t}:", "else:"], ["for _ in range({v} % 3):"], ["for b in (4, 1):", "else:"]]
COMPOUND += [["while (n := n + 1) < 6:"], ["for a in range(3):", "else:"]]


@st.composite
def blocks(draw, depth=0, in_loop=False):
    lines = []
    for _ in range(draw(st.integers(1, 3))):
        if depth < 2 and draw(st.booleans()):
            for header in draw(st.sampled_from(COMPOUND)):
                inner = draw(blocks(depth + 1, in_loop or header.startswith(("for", "while"))))
                lines += [header.format(v=draw(VALUES), t=draw(TESTS)), *[f"  {line}" for line in inner]]
        else:
            line = draw(st.sampled_from(SIMPLE + ["if {t}: break", "if {t}: continue"] * 2 * in_loop))
            lines.append(line.format(v=draw(VALUES), t=draw(TESTS)))
    return lines


@settings(max_examples=25)
@given(blocks())
def test_generated_programs_give_on_tensors_what_they_give_on_numbers(lines):
    start, end = "n, kept, box = 0, [a], {'k': b}", "return a + 10 * b + 100 * box['k'], sum(kept), n"
    function = define("\n  ".join(["def f(a, b):", start, *lines, end]))["f"]
    static = paddle.jit.to_static(function, full_graph=True)
    for pair in (0, 0), (1, 4), (3, 2), (5, 5):
        assert tuple(map(int, static(*map(paddle.to_tensor, pair)))) == function(*pair)


def whole(text):
    return paddle.jit.to_static(define(text)["f"], full_graph=True)


def test_a_long_loop_that_a_tensor_ends_is_not_unrolled():
    static = whole("def f(x):\n for i in range(10**9):\n  x = x * 2\n  if x > 100: break\n return i")
    assert static(floats(1)).item() == 6


def test_print_and_assert_happen_at_every_run(capsys):
    static = whole("def f(x):\n assert x > 0, 'negative'\n if x > 1: print('big', x.astype('int32'))\n return x")
    for value in (1, 7, 8):
        static(floats(value))
    printed = capsys.readouterr().out
    assert printed.count("big") == 2 and "[7]" in printed and "[8]" in printed
    with pytest.raises(ValueError, match=r"<cell \d+>:2 failed: assert x > 0, 'negative'"):
        static(floats(-1))


@pytest.mark.parametrize(
    "body, error, message",
    [
        ("return x.tolist()", TypeError, "has no elements"),
        ("try: y = x.tolist()\n except Exception: y = 0\n return y", TypeError, "has no elements"),
        ("if x > 0: return x", TypeError, "the result .* is None on one path"),
        ("if x > 0: y = 'a'\n else: y = 'b'\n return y", TypeError, "y cannot come out .* 'a' on one path and 'b'"),
        ("return x if x > 0 else x.tile([2, 2])", TypeError, r"shape \[1\] on one path and \[2, 2\]"),
        ("if x.tile([2]) > 0: return x\n return -x", ValueError, "one element"),
        (
            "y = []\n while x < 9: x = x + 1; y.append(x)\n return [v * 2 for v in y if v is not None]",
            TypeError,
            "length depends",
        ),
    ],
)
def test_what_a_graph_cannot_hold_is_an_error_at_the_line(body, error, message):
    with pytest.raises(error, match=message) as caught:
        whole(f"def f(x):\n {body}")(floats(1))
    assert 'File "<cell' in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "y = None\n if x > 0: y = x * 2\n return y",
        "y = None\n if x > 0: y = x * 2\n return x + 50 if y is None else y",
        "y = None\n if x > 0: y = x, [x * 2]\n if y is not None: x = y[1][0]\n return x, [y] is None, y",
        "y = None\n if x > 0: y = x * 2\n if y: x = x + y\n return x",
        "best = None\n for n in range(x.abs().astype('int64')[0]):\n  if x * n > 0:\n"
        "   if best is None or x * n > best: best = x * n\n return best",
        "y = None\n if x > 0: y = x * 2\n if y is None: y = x + 50\n return y",
        "y = None\n if x > 0: y = x * 2\n if y is None: return x + 50\n return y",
        "y = None\n while x > 0: y, x = x if y is None else y + x, x - 1\n return y",
        "if x > 0: y = x * 2\n if x > 1: x = y + 1\n return x",
        "y = None\n if x > 0: return x\n else: y = -x\n return y",
    ],
)
def test_a_variable_is_none_or_unbound_only_on_the_path_that_leaves_it_so(body):
    text = f"def f(x):\n {body}"
    static = whole(text)
    for x in floats(3), floats(-2), floats(3):
        assert_same(static(x), define(text)["f"](x))


@pytest.mark.parametrize("start, result", [("pass", "y"), ("pass", "y + 1"), ("y = None", "y.detach() + 1")])
def test_using_a_variable_that_the_path_gave_no_value_is_an_error(start, result):
    static = whole(f"def f(x):\n {start}\n if x > 0: y = x * 2\n return {result}")
    assert static(floats(3)).item() == (6 if result == "y" else 7)
    with pytest.raises(ValueError, match="on the path that ran"):
        static(floats(-2))


def test_a_saved_model_can_test_for_none_and_cannot_return_it(tmp_path):
    start, spec = "def f(x):\n y = None\n if x > 0: y = x * 2\n", [paddle.static.InputSpec([1])]
    paddle.jit.save(whole(f"{start} return x + 50 if y is None else y"), tmp_path / "f", spec)
    loaded = paddle.jit.load(tmp_path / "f")
    assert [loaded(floats(x)).item() for x in (3, -2)] == [6, 48]
    with pytest.raises(TypeError, match="None on some paths"):
        paddle.jit.save(whole(f"{start} return y"), tmp_path / "f", spec)
