"""Masks and NMS on an accelerator: the host's answers, for a count that is read and a few executables."""

# ruff: noqa: F811

import functools
import gc
import weakref

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import randn
from test_simulated_accelerator import costs, last_costs, on_host  # noqa: F401

import paddlejax as paddle
from paddlejax import nn
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax.ops import OPS, overlaps

F, V = nn.functional, paddle.vision.ops


def boxes_of(random, *shape, span=12):
    """On a coarse grid, so that some are equal, some have no area, and some overlaps are just the threshold."""
    corners = random.integers(span, size=(*shape, 2))
    return np.concatenate([corners, corners + random.integers(7, size=(*shape, 2))], -1).astype("float32")


def scores_of(random, *shape):
    return (random.integers(16, size=shape) / 16).astype("float32")


def assert_same(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, 1e-5, 1e-5)


def single(random):
    return boxes_of(random, 50), scores_of(random, 50), random.integers(3, size=50), np.array([0, 2])


def shared(random):
    return boxes_of(random, 2, 40), scores_of(random, 2, 3, 40)


def by_region(random):
    return boxes_of(random, 40, 3), scores_of(random, 40, 3), np.int32([n := random.integers(41), 40 - n])


def anchored(random):
    moves = np.float32(random.integers(-1, 2, size=(2, 3, 4, 4, 4)) * np.array([0.5, 0.5, 0, 0])[:, None, None])
    sizes = np.float32(random.integers(1, 20, size=(2, 2)))
    anchors = boxes_of(random, 4, 4, 3)
    return scores_of(random, 2, 3, 4, 4), moves.reshape(2, 12, 4, 4), sizes, anchors, np.ones_like(anchors)


def regions(random):
    return boxes_of(random, 30), np.int32([n := random.integers(31), 30 - n])


LIMITS = {"score_threshold": 0.25, "nms_top_k": 25, "keep_top_k": 30}
UNLIMITED = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1, "normalized": False}
PROPOSALS = {"pre_nms_top_n": 40, "post_nms_top_n": 9, "nms_thresh": 0.7, "min_size": 2.0, "eta": 0.9}
KERNELS = [
    ("_ranked_nms", single, {"threshold": 0.2, "limit": 22}),
    ("multiclass_nms3", shared, LIMITS | {"nms_threshold": 0.75, "nms_eta": 0.9}),
    ("multiclass_nms3", by_region, UNLIMITED | {"nms_threshold": 0.25}),
    ("matrix_nms", shared, UNLIMITED | {"post_threshold": 0.2345}),
    ("matrix_nms", shared, LIMITS | {"use_gaussian": True, "gaussian_sigma": 1.7}),
    ("generate_proposals", anchored, PROPOSALS),
    ("unique", lambda random: [scores_of(random, 4, 5)], {"is_sorted": True}),
    ("distribute_fpn_proposals", regions, {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 4}),
]


@pytest.mark.slow
@pytest.mark.parametrize("name, inputs, options", KERNELS, ids=[row[0] for row in KERNELS])
def test_a_padded_kernel_under_vmap_gives_the_hosts_answer(monkeypatch, name, inputs, options):
    monkeypatch.setattr(overlaps, "_LARGEST_TILE", 16)
    padded = jax.jit(jax.vmap(functools.partial(OPS[OPS[name].bounded].function, **options)))
    with jax.enable_x64(True):
        example = jax.tree.map(lambda x: x[None], inputs(np.random.default_rng(0)))
        assert "f64[" not in str(jax.make_jaxpr(padded)(*example)).replace("f64[]", "")

    @settings(max_examples=15, deadline=None, derandomize=True)
    @given(st.integers(0, 2**32))
    def compare(seed):
        batch = [inputs(np.random.default_rng([seed, item])) for item in range(2)]
        *arrays, lengths = map(np.asarray, jax.tree.leaves(paddle_semantics(padded)(*map(np.stack, zip(*batch)))))
        for item, own in enumerate(batch):
            got = [array[item, :length] for array, length in zip(arrays, lengths[item], strict=True)]
            assert_same(got, OPS[name].function(*own, **options))

    compare()


def test_a_chain_of_boxes_is_suppressed_by_turns(costs):
    left = np.arange(700, dtype="float32")[:, None]
    chain = paddle.to_tensor(left * np.float32([1, 0, 1, 0])) + paddle.to_tensor([0.0, 0, 3, 1])
    assert V.nms(chain, 0.3).tolist() == list(range(0, 700, 2))
    assert V.nms(chain, 0.5).tolist() == list(range(700))
    assert costs["launches"] == 2


def test_nms_of_the_boxes_above_a_score_reads_only_counts(costs, monkeypatch):
    def step(number):
        random = np.random.default_rng(number)
        boxes, scores = (paddle.to_tensor(x) * 1 for x in (boxes_of(random, 900, span=60), random.random(900, "f")))
        kinds, good = paddle.to_tensor(random.integers(3 + number, size=900)), scores > 0.2 + number / 30
        return V.nms(boxes[good], 0.4, scores[good], kinds[good], range(2 + number), top_k=800)

    got, cost = last_costs(costs, step, 12)
    assert_same(got, on_host(monkeypatch, lambda: list(map(step, range(12)))))
    assert cost["compiles"] <= 4 and cost["launches"] == 2 and cost["down"] < 20


def test_a_detectors_ops_read_only_counts(costs, monkeypatch):
    def step(number):
        random = np.random.default_rng(number)
        scores, *rest = map(paddle.to_tensor, anchored(random))
        rois, _, counts = V.generate_proposals(scores * 1, *rest, 48, 40, 0.9, return_rois_num=True)
        boxes, scores = (paddle.to_tensor(x) * 1 for x in shared(random))
        found = paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.2, 20, 30, 0.3, True, 1.0, 0)
        return rois, counts, found, V.matrix_nms(boxes, scores, 0.2, 0.3456, 20, -1, return_index=True)

    got, cost = last_costs(costs, step, 4)
    assert_same(got, on_host(monkeypatch, lambda: list(map(step, range(4)))))
    assert cost["compiles"] == cost["launches"] == 3 and cost["down"] < 50


def test_regions_of_any_number_are_distributed_on_the_device(costs, monkeypatch):
    def step(number):
        boxes = paddle.to_tensor(boxes_of(np.random.default_rng(number), 200)) * 1
        return V.distribute_fpn_proposals(boxes[boxes[:, 0] > number], 2, 4, 3, 3)

    got, cost = last_costs(costs, step, 7)
    assert_same(got, on_host(monkeypatch, lambda: list(map(step, range(7)))))
    assert cost["compiles"] <= 4 and cost["down"] < 50
    with pytest.raises(ValueError, match="add up to 7"):
        V.distribute_fpn_proposals(paddle.ones([50, 4]), 2, 4, 3, 3, rois_num=paddle.to_tensor([3, 4], "int32"))


def test_bad_boxes_get_the_hosts_error(costs):
    with pytest.raises(ValueError, match="do not suit scores"):
        V.matrix_nms(paddle.ones([1, 50, 4]), paddle.ones([1, 2, 60]), 0.1, 0.1, 5, 5)
    with pytest.raises(ValueError, match="for each of 50 boxes"):
        V.nms(paddle.ones([50, 4]), 0.5, paddle.ones([49]))


def test_a_negative_top_k_keeps_every_box():
    assert V.nms(paddle.to_tensor([[0.0, 0, 1, 1], [2, 2, 3, 3]]), top_k=-1).tolist() == [0, 1]


def labelled(y, labels):
    return F.cross_entropy(y[labels != -100], labels[labels != -100])


def hard(y, labels):
    loss = (y - 1).square().sum(-1)
    return loss[loss > 9].mean()


def selected(y, labels):
    return paddle.masked_select(y, y > 0.3).square().mean()


def overwritten(y, labels):
    mask = y[..., 0] > 0
    y[mask] = y[mask].tanh() * 2
    return y.square().mean()


@pytest.mark.parametrize("loss_of, launches", [(labelled, 1), (hard, 2), (selected, 2), (overwritten, 2)])
def test_a_training_step_with_a_mask_reads_only_its_count(costs, monkeypatch, loss_of, launches):
    def trainer():
        paddle.seed(0)
        net = nn.Linear(6, 8)
        optimizer = paddle.optimizer.SGD(0.01, net.parameters())

        def step(number):
            labels = np.where(randn(8, 100, seed=number) < number / 10, np.arange(100) % 8, -100)
            loss = loss_of(net(paddle.to_tensor(randn(8, 100, 6, seed=number))), paddle.to_tensor(labels))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return float(loss)

        return step

    got, cost = last_costs(costs, trainer(), 12)
    np.testing.assert_allclose(got, on_host(monkeypatch, lambda: list(map(trainer(), range(12)))), 1e-4)
    assert cost["launches"] == launches and cost["compiles"] <= 3 + launches and cost["down"] < 20


@pytest.mark.parametrize("bound", [-9, 1, 9])
def test_a_mask_of_inner_axes_has_numpys_meaning(costs, bound):
    values = randn(3, 20, 30, 2)
    x, mask = paddle.to_tensor(values, stop_gradient=False), values[0, ..., 0] > bound
    chosen = x[1:, x[0, ..., 0] * 1 > bound]
    np.testing.assert_array_equal(chosen, values[1:, mask], strict=True)
    expected = np.zeros_like(values)
    expected[1:, mask] = 1
    np.testing.assert_array_equal(paddle.grad(chosen.sum(), x)[0], expected)


def test_a_value_needs_a_row_for_each_true_element(costs):
    x = paddle.to_tensor(randn(600)) * 1
    with pytest.raises(ValueError, match="cannot be assigned"):
        x[x > 0] = paddle.ones([7])


def test_positions_of_a_varying_number_index_on_the_device(costs):
    values = randn(60, 50)
    x = paddle.to_tensor(values)
    got, cost = last_costs(costs, lambda n: float((x * 2)[paddle.where(x > 1 + n / 5)].sum()), 10)
    np.testing.assert_allclose(got, [2 * values[values > np.float32(1 + n / 5)].sum() for n in range(10)], 1e-5)
    assert cost["compiles"] <= 4 and cost["down"] < 20


def test_a_mask_over_varying_lengths_compiles_for_their_buckets_only(costs):
    for length in range(50, 62):
        values = randn(20, length, seed=length)
        x = paddle.to_tensor(values)
        assert float((x + 1)[x > length / 40].sum()) == pytest.approx((values + 1)[values > length / 40].sum(), 1e-5)
    assert costs["compiles"] <= 4


def test_a_few_unique_values_are_read_without_their_padding(costs):
    values = np.random.default_rng(0).integers(50, size=9000)
    got = paddle.unique(paddle.to_tensor(values) * 2, return_counts=True)
    assert_same(got, np.unique(values * 2, return_counts=True))
    assert costs["down"] < 5000
    assert paddle.unique(paddle.ones([600, 2]), axis=0).tolist() == [[1, 1]]


def test_a_mask_does_not_keep_old_weights_alive(costs):
    weight = paddle.create_parameter([200, 200], "float32")
    before = weakref.ref(weight._lazy)
    gc.disable()
    try:
        y = weight * 2
        y[y > 0].mean().backward()
        paddle.optimizer.SGD(0.01, [weight]).step()
        assert before() is None
    finally:
        gc.enable()
