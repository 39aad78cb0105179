"""The private paths that Paddle's model libraries import."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from small_programs import python

import paddlejax as paddle
from paddlejax._cli.check._api import Use, problems
from paddlejax._compat.table import PATHS, REFUSED


def module(path):
    return importlib.import_module(f"paddlejax.{path}".rstrip("."))


@pytest.mark.parametrize("path", PATHS)
def test_every_source_exists_and_no_file_is_hidden(path):
    for source in PATHS[path].split():
        alias, _, target = source.rpartition("=")
        home, _, attribute = target.partition(":")
        assert module(home)
        if alias not in ("", "__getattr__"):
            assert getattr(module(path), alias) is getattr(module(home), attribute)
    stem = Path(paddle.__file__).parent.joinpath(*path.split("."))
    has_file = stem.with_suffix(".py").exists() or (stem / "__init__.py").exists()
    assert has_file == bool(module(path).__file__)


def test_paths_import_under_paddles_name_and_hide_no_function(tmp_path):
    (tmp_path / "script.py").write_text("""
from paddle.amp.auto_cast import amp_state
from paddle.distributed.fleet.layers.mpu import mp_ops
from paddle.framework import core
from paddle.tensor.einsum import einsum
from paddle.tensor.manipulation import gather
import paddle._legacy_C_ops, paddle.base.core
assert core is paddle.base.core and gather is paddle.gather and einsum is paddle.tensor.einsum
with paddle.amp.auto_cast(False):
    print(amp_state(), paddle.in_dynamic_mode(), hasattr(paddle.base.framework, "absent"))
""")
    assert python("-m", "paddlejax", "script.py", cwd=tmp_path).stdout == "None True False\n"


@pytest.mark.parametrize(("paths", "names", "advice"), REFUSED, ids=range(len(REFUSED)))
def test_what_has_no_meaning_imports_and_raises_when_used(paths, names, advice):
    for path in paths.split():
        for name in names.split():
            subclass = type("Own", (getattr(module(path), name),), {})
            with pytest.raises(NotImplementedError, match=re.escape(f"{name}: {advice}")):
                subclass(name="x")
            assert next(problems(Use(1, f"paddle.{path}.{name}")))[0] == "unsupported"


def test_c_ops_take_attributes_by_position():
    x = paddle.to_tensor([[1.0, 3.0]], stop_gradient=False)
    values, order = paddle._C_ops.argsort(x, -1, True, False)
    assert (values.tolist(), order.tolist()) == ([[3, 1]], [[1, 0]])
    paddle._C_ops.matmul(x, x, False, True).backward()
    assert x.grad.tolist() == [[2, 6]]
    assert paddle._C_ops.layer_norm(x, None, None, 0.0, 1).tolist() == [[-1, 1]]
    filled = paddle._C_ops.full([2], 4.0, paddle.float32, paddle.CPUPlace())
    assert paddle._C_ops.sqrt_(filled) is filled
    assert filled.tolist() == [2, 2]
    with pytest.raises(TypeError, match="takes x; got 2"):
        paddle._C_ops.sqrt(x, 1)
    with pytest.raises(AttributeError, match="register_op"):
        paddle._C_ops.absent  # noqa: B018


def test_legacy_ops_take_attributes_by_name():
    ops, x = paddle._legacy_C_ops, paddle.to_tensor([[1.0, 3.0]])
    assert ops.argsort(x, "axis", 1, "descending", True)[1].tolist() == [[1, 0]]
    assert ops.matmul_v2(x, x, "trans_x", False, "trans_y", True, "use_mkldnn", True).tolist() == [[10]]
    assert ops.reduce_sum(x, "dim", [1], "keep_dim", False).tolist() == [4]
    assert ops.elementwise_add(x, x, "axis", -1).tolist() == [[2, 6]]
    assert ops.cast(x, "in_dtype", x.dtype, "out_dtype", paddle.int32).dtype == paddle.int32
    with pytest.raises(NotImplementedError, match="attribute sideways"):
        ops.argsort(x, "sideways", True)


def test_legacy_detection_ops_give_their_outputs_in_the_old_order():
    boxes = paddle.to_tensor([[0.0, 0, 200, 200], [0, 0, 10, 10]])
    levels = "min_level", 2, "max_level", 3, "refer_level", 3, "refer_scale", 100, "pixel_offset", False
    count = paddle.to_tensor([2], "int32")
    rois, order, counts = paddle._legacy_C_ops.distribute_fpn_proposals(boxes, count, 2, 2, *levels)
    assert [each.tolist() for each in rois] == [[[0, 0, 10, 10]], [[0, 0, 200, 200]]]
    assert (order.tolist(), [each.tolist() for each in counts]) == ([[1], [0]], [[1], [1]])

    limits = "background_label", -1, "score_threshold", 0.5, "nms_top_k", 5, "keep_top_k", 5, "nms_threshold", 0.3
    rows, index, count = paddle._legacy_C_ops.multiclass_nms3(
        boxes[None], paddle.to_tensor([[[0.25, 0.75]]]), None, *limits
    )
    assert (rows.tolist(), index.tolist(), count.tolist()) == ([[0, 0.75, 0, 0, 10, 10]], [[1]], [1])


def test_declarative_mode_is_to_static_alone():
    seen = []

    def look(x):
        seen.append(paddle.nn.layer.layers.in_declarative_mode())
        return x + 1

    look(paddle.ones([1]))
    paddle.jit.to_static(look, full_graph=True)(paddle.ones([1]))
    assert seen[:2] == [False, True]


def test_model_parallel_layers_are_plain_on_one_rank():
    parallel = module("distributed.fleet.meta_parallel")
    table, columns = parallel.VocabParallelEmbedding(5, 3), parallel.ColumnParallelLinear(3, 4)
    rows, ids = parallel.RowParallelLinear(4, 5), paddle.to_tensor([[1, 4]])
    logits = rows(columns(table(ids)))
    expected = table.weight.numpy()[[[1, 4]]] @ columns.weight.numpy() @ rows.weight.numpy()
    np.testing.assert_allclose(logits.numpy(), expected, atol=1e-5)
    assert (list(columns.state_dict()), list(rows.state_dict())) == (["weight"], ["weight", "bias"])
    loss = parallel.ParallelCrossEntropy(ignore_index=4)(paddle.zeros([1, 2, 5]), ids)
    np.testing.assert_allclose(loss.numpy(), [[[np.log(5)], [0]]], rtol=1e-6)
    with pytest.raises(ValueError, match="2 ranks cannot share evenly"):
        parallel.RowParallelLinear(3, 5, mp_group=paddle.distributed.collective.Group([0, 1], -1))


def test_a_tracked_stream_leaves_the_global_one_alone():
    tracker = module("distributed.fleet.meta_parallel").RNGStatesTracker()
    tracker.add("local", 7)
    paddle.seed(7)
    expected = [paddle.rand([2]).tolist() for _ in range(2)]
    state = paddle.get_rng_state()
    for draw in expected:
        with tracker.rng_state("local"):
            assert paddle.rand([2]).tolist() == draw
    assert paddle.get_rng_state() == state


def test_setuptools_is_imported_before_pip(tmp_path):
    for name in ("pip", "setuptools"):
        (tmp_path / f"{name}.py").write_text("print(__name__)")
    (tmp_path / "script.py").write_text("import paddle; print('paddle'); import pip")
    assert python("-m", "paddlejax", "script.py", cwd=tmp_path).stdout.split() == ["paddle", "setuptools", "pip"]
