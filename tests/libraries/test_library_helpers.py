"""`paddle.utils`, and the raw memory that `safetensors` reads and writes."""

import ctypes
from collections import namedtuple

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax import utils
from paddlejax._eager.tensor import from_array
from paddlejax.utils.download import _get_unique_endpoints

Pair = namedtuple("Pair", "a b")
nests = st.recursive(
    st.integers() | st.none() | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.builds(Pair, inner, inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(nests)
def test_packing_undoes_flattening(nest):
    assert repr(utils.pack_sequence_as(nest, utils.flatten(nest))) == repr(nest)
    utils.assert_same_structure(nest, utils.map_structure(str, nest))


def test_dicts_are_visited_in_sorted_order():
    assert utils.flatten({"b": 1, "a": [None, (2,)]}) == [None, 2, 1]
    assert utils.map_structure(max, {"b": 1, "a": 5}, {"a": 2, "b": 3}) == {"b": 3, "a": 5}
    with pytest.raises(ValueError, match="2 leaves, but flat_sequence has 1"):
        utils.pack_sequence_as([0, [0]], [1])
    with pytest.raises(TypeError, match="a list and a tuple"):
        utils.assert_same_structure([1], (1,))


def test_versions_are_compared_by_number():
    utils.require_version("2.10", "10")
    with pytest.raises(RuntimeError, match=r"needs Paddle 1 to 2\.6"):
        utils.require_version("1", "2.6")
    with pytest.raises(ValueError, match="four numbers"):
        utils.require_version("two")


def test_try_import_says_what_to_install():
    assert utils.try_import("numpy") is np
    with pytest.raises(ImportError, match="pip install absent`"):
        utils.try_import("absent.part")


def test_deprecation_levels():
    assert "use new" in utils.deprecated("new")(lambda: 1).__doc__
    with pytest.warns(UserWarning, match=r"since 2\.0; use new"):
        assert utils.deprecated("new", "2.0", level=1)(lambda: 1)() == 1
    with pytest.raises(RuntimeError, match="is deprecated: slow"):
        utils.deprecated(reason="slow", level=2)(lambda: 1)()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool", "float8_e4m3fn", "float8_e5m2"])
def test_bytes_go_through_a_file(tmp_path, dtype):
    x = paddle.to_tensor([[0.0, 1], [2, 4]]).T.cast(getattr(paddle, dtype))
    data = ctypes.string_at(x.data_ptr(), 4 * x.itemsize)
    (tmp_path / "file").write_bytes(b"abc" + data + b"d")
    storage = paddle.MmapStorage(filename=str(tmp_path / "file"), nbytes=len(data) + 4)
    mapped = storage.get_slice(dtype=paddle.uint8, start=3, stop=3 + len(data)).view(x.dtype)
    for loaded in (mapped, paddle.base.core.frombuffer(data, x.dtype)):
        assert loaded.dtype == x.dtype
        assert loaded.cast("float32").tolist() == ([0, 1, 1, 1] if dtype == "bool" else [0, 2, 1, 4])


def test_data_ptr_of_a_jax_array_and_of_shared_storage():
    x = from_array(jnp.arange(3, dtype="int32"))
    assert ctypes.string_at(x.data_ptr(), 12) == np.arange(3, dtype="int32").tobytes()
    assert x.detach().data_ptr() == x.data_ptr()


def test_a_file_shorter_than_asked_is_named(tmp_path):
    (tmp_path / "short").write_bytes(b"abc")
    with pytest.raises(ValueError, match="short, which has 3"):
        paddle.MmapStorage(str(tmp_path / "short"), 9)


def test_a_parameter_from_a_tensor():
    parameter = paddle.base.framework.EagerParamBase.from_tensor(tensor=paddle.ones([2]), trainable=False)
    assert (type(parameter), parameter.tolist(), parameter.stop_gradient) == (paddle.nn.Parameter, [1, 1], True)


def test_a_flag_serves_code_from_before_0d_tensors(monkeypatch):
    total = paddle.ones([2]).sum()
    assert total.numpy().shape == ()
    with pytest.raises(ValueError, match="concat"):
        paddle.concat([total, total])
    monkeypatch.setenv("FLAGS_set_to_1d", "1")
    assert (total.numpy().tolist(), np.array(total).tolist()) == ([2], 2)
    assert paddle.concat([total, total]).tolist() == [2, 2]


def test_a_fleet_object_has_the_modules_functions():
    assert paddle.distributed.fleet.Fleet().worker_num() == 1


def test_a_topology_converts_ranks_and_positions():
    grid = paddle.distributed.fleet.CommunicateTopology(["a", "b"], [2, 3])
    assert (grid.get_rank(a=1, b=0), grid.get_coord(4), grid.get_rank_from_stage(4, a=0)) == (3, (1, 1), 1)
    assert (grid.get_axis_list("b", 1), grid.get_comm_list("a")) == ([1, 4], [[0, 3], [1, 4], [2, 5]])


def test_one_worker_unpacks_on_each_machine():
    assert _get_unique_endpoints(["a:2", "b:1", "a:1"]) == {"a:1", "b:1"}


def test_a_model_may_mark_ops_for_static_amp():
    with paddle.static.amp.fp16_guard():
        assert (paddle.ones([1]) * 2).dtype == paddle.float32


def test_a_subclass_can_build_resnet_stages_of_its_own():
    resnet = paddle.vision.models.resnet
    model = resnet.ResNet(resnet.BasicBlock, 18)
    model.inplanes = 4
    assert model._make_layer(resnet.BasicBlock, 4, 2, stride=2)(paddle.ones([1, 4, 6, 6])).shape == [1, 4, 3, 3]


def test_losses_of_one_element_add_up_whatever_their_rank():
    assert paddle.add_n([paddle.ones([]), paddle.ones([1]), paddle.ones([])]).tolist() == [3]


def test_a_missing_weight_is_reported_in_the_words_that_libraries_filter():
    with pytest.warns(UserWarning, match="is not found in the provided dict"):
        paddle.nn.Linear(1, 1).set_state_dict({})
