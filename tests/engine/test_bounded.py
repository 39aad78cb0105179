"""A program whose sizes depend on data is one jitted function, and gives what a call of the program does."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import randn
from test_simulated_accelerator import costs, on_host  # noqa: F401

import paddlejax as paddle
from paddlejax.static import InputSpec

ops = paddle.vision.ops


def loaded(folder, function, *examples, **options):
    specs = [InputSpec(x.shape, x.dtype.name, f"x{n}") for n, x in enumerate(examples)]
    paddle.jit.save(paddle.jit.to_static(function, specs, full_graph=True), str(folder / "model"))
    return paddle.load_program(folder / "model", **options)


def listed(results):
    return list(results) if type(results) is tuple else [results]


def assert_as_called(model, *cases):
    jitted = jax.jit(model.apply)
    assert "callback" not in jitted.lower(model.params, *cases[0]).as_text()
    for inputs in cases:
        for got, want in zip(listed(jitted(model.params, *inputs)), listed(model(*inputs)), strict=True):
            assert np.asarray(got).shape == np.asarray(want).shape
            np.testing.assert_allclose(got, want, atol=1e-5)


def masked(x):
    rows = x[x[:, 0] > 0]
    return rows * 2, rows.sum(0), paddle.nonzero(x > 1), paddle.concat([rows, x, rows[:, ::-1]]).cumsum(0)


def sizes_from_two_ways(x):
    first, second = x[x[:, 0] > 0], paddle.gather(x, paddle.nonzero(x[:, 0] > 0)[:, 0])
    count = (x[:, 0] > 0).astype("int32").sum().astype("int32")
    return paddle.concat([first, second], 1), first @ second.T, first + paddle.ones([count, 3]), x[1:count]


def best_if_many(x):
    scores = paddle.masked_select(x, x > 0)
    best = paddle.topk(scores, 4)[0] if paddle.shape(scores)[0] > 4 else scores
    return best, paddle.arange(paddle.shape(best)[0]), best.numel()


def written_in_part(x):
    rows, canvas = x[x[:, 1] > 0], paddle.zeros([9, 4])
    canvas[2 : 2 + paddle.shape(rows)[0], 1:] = rows
    return canvas, paddle.unique((x > 0).astype("int32").sum(1))


def cut_to_the_longest(x):
    lengths = (x > 0).astype("int64").sum(1)
    is_small = lengths[0] * 2**29 < 2**30 + 9  # No size is that large.
    return (
        x[:, : lengths.max()] * paddle.nn.functional.sequence_mask(lengths, dtype="float32"),
        x[x > 0] if is_small else x[x < 0],
    )


def list_that_grows(x):
    state, rows, turn = x[0], [], paddle.zeros([], "int64")
    while turn < 20 and state.abs().sum() < 40:
        state = state * 1.5
        rows.append(state)
        turn += 1
    return paddle.stack(rows, 1), paddle.concat(rows), rows[-1]


def cache_that_grows(x):
    cache = x[:1]
    while paddle.shape(cache)[0] < 12 and cache.abs().sum() < 30:
        weights = paddle.nn.functional.softmax(cache @ cache[-1])
        cache = paddle.concat([cache, (weights @ cache)[None] * 1.3])
    return cache


def many_known_turns(x):
    rows = []
    for turn in paddle.arange(30):
        rows.append(x[turn % 6] * turn.astype("float32"))
    return paddle.stack(rows)


def each_row_apart(x):
    parts = []
    for row in paddle.arange(paddle.shape(x)[0]):
        parts.append(paddle.masked_select(x[row], x[row] > 0))
    return paddle.concat(parts)


@pytest.mark.parametrize(
    "function",
    [
        masked,
        sizes_from_two_ways,
        best_if_many,
        written_in_part,
        cut_to_the_longest,
        list_that_grows,
        cache_that_grows,
        many_known_turns,
        each_row_apart,
    ],
)
def test_sizes_that_depend_on_data(function, tmp_path):
    cases = [randn(6, 3, seed=n) for n in range(3)]
    cases += [-abs(cases[0]), abs(cases[1]), np.where(np.arange(6)[:, None] == 2, 1, -1) * abs(cases[2])]
    assert_as_called(loaded(tmp_path, function, cases[0]), *[[x.astype("float32")] for x in cases])


def two_stages(features, scores, deltas, anchors):
    sizes, spread = paddle.full([2, 2], 64.0), paddle.ones_like(anchors)
    boxes, _, counts = ops.generate_proposals(scores, deltas, sizes, anchors, spread, 20, 8, return_rois_num=True)
    levels, order, each = ops.distribute_fpn_proposals(boxes, 2, 3, 3, 16, rois_num=counts)
    pooled = [ops.roi_align(features, rois, count, 2, 0.125) for rois, count in zip(levels, each)]
    kept = ops.nms(boxes, 0.3)
    return paddle.gather(paddle.concat(pooled), order).mean([2, 3]), counts, kept


@pytest.mark.slow
def test_a_detector_of_two_stages(tmp_path):
    def inputs(seed):
        corners = np.random.default_rng(seed).uniform(0, 30, (4, 4, 2, 4)).astype("float32")
        corners[..., 2:] += corners[..., :2]
        return [randn(*shape, seed=seed) / 3 for shape in [(2, 3, 8, 8), (2, 2, 4, 4), (2, 8, 4, 4)]] + [corners]

    assert_as_called(loaded(tmp_path, two_stages, *inputs(0)), inputs(0), inputs(1))


def test_under_vmap_each_item_has_its_own_length(tmp_path):
    batch = randn(4, 6, 3)
    model = loaded(tmp_path, lambda x: x[x[:, 0] > 0], batch[0])
    results = jax.vmap(model.apply, (None, 0))(model.params, batch)
    assert results.length.tolist() == (batch[..., 0] > 0).sum(1).tolist()
    for result, x in zip(results, batch, strict=True):
        np.testing.assert_array_equal(result, x[x[:, 0] > 0])
        assert not np.asarray(result.array)[result.length :].any()
    with pytest.raises(ValueError, match="differ in size"):
        np.asarray(results)


def test_gradients_pass_through_a_mask(tmp_path):
    x = randn(6, 3)
    model = loaded(tmp_path, lambda x: x[x > 0].square().mean(), x)
    np.testing.assert_allclose(jax.grad(model.apply, 1)(model.params, x), 2 * x * (x > 0) / (x > 0).sum(), atol=1e-6)


def doublings(x):
    rows = [x]
    while x.sum() < 100:
        x = x * 2
        rows.append(x)
    return paddle.stack(rows), x.sum()


def test_a_loop_without_a_limit_needs_a_bound_and_may_not_exceed_it(tmp_path):
    x = np.float32([10, 10])
    model = loaded(tmp_path, doublings, x)
    with pytest.raises(NotImplementedError, match=r"while.*bound=N"):
        model.apply(model.params, x)
    model = paddle.load_program(tmp_path / "model", bound=5)
    assert_as_called(model, [x], [x * 10], [x / 4])
    for result in jax.jit(model.apply)(model.params, x / 8):
        with pytest.raises(IndexError, match="past its bound"):
            np.asarray(result)


@pytest.fixture(scope="module")
def cutting(tmp_path_factory):
    def function(x, ends):
        return x[ends[0] : ends[1]][ends[2] : ends[3]]

    model = loaded(tmp_path_factory.mktemp("cut"), function, np.zeros(5, "float32"), np.zeros(4, "int32"))
    return jax.jit(model.apply)


@settings(max_examples=60)
@given(st.lists(st.integers(-7, 7), min_size=4, max_size=4))
def test_slices_by_run_time_ends_are_pythons(cutting, ends):
    x = np.arange(5, dtype="float32")
    np.testing.assert_array_equal(cutting({}, x, np.int32(ends)), x[ends[0] : ends[1]][ends[2] : ends[3]])


@pytest.mark.parametrize("function", [best_if_many, list_that_grows])
def test_an_accelerator_runs_the_whole_program_in_one_launch(function, tmp_path, costs, monkeypatch):  # noqa: F811
    cases = [randn(6, 3, seed=n) for n in range(3)]
    wanted = on_host(monkeypatch, lambda: list(map(loaded(tmp_path, function, cases[0]), cases)))
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    model = paddle.load_program(tmp_path / "model")
    for x, want in zip(cases, wanted):
        for got, each in zip(model(x), want, strict=True):
            np.testing.assert_allclose(got, each, atol=1e-5, strict=True)
    assert (costs["compiles"], costs["launches"]) == (1, 3)


def test_integers_report_a_size_that_the_trace_cannot_broadcast(tmp_path):
    x = np.float32([1, -2, 3, -4])
    model = loaded(tmp_path, lambda x: (x[x > 0] - x[x < 0]).argmax(), x)
    assert np.asarray(model.apply({}, x)).tolist() == 1
    with pytest.raises(IndexError):
        np.asarray(model.apply({}, np.float32([1, -2, -3, -4])))
