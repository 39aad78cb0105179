"""Run by test_devices.py in a process of its own, where real CPU clients are registered under other names."""

import re

import jax
import numpy as np
import pytest
from jax._src import xla_bridge
from jax.extend.backend import register_backend_factory

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_platforms", "cpu,acme,cuda,tpu")
for name in ("acme", "cuda", "tpu"):
    register_backend_factory(name, xla_bridge.make_cpu_client)
xla_bridge.hardware_utils.has_visible_nvidia_gpu = lambda: True  # Or JAX would skip a backend of that name.

import paddlejax as paddle  # noqa: E402
from paddlejax._engine import devices  # noqa: E402
from paddlejax._engine.xla import lowering  # noqa: E402
from paddlejax.inference import Config, PrecisionType, create_predictor  # noqa: E402

ACME = paddle.CustomPlace("acme", 1)
X = np.random.default_rng(0).standard_normal((4, 200)).astype(np.float32)


@pytest.fixture(autouse=True)
def compiled_and_back_on_the_cpu(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    yield
    monkeypatch.delenv("PADDLEJAX_DEVICE", raising=False)
    paddle.set_device("cpu")


def lies_on(x):
    return devices.name_of(x._value().array().device)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, layer = str(tmp_path_factory.mktemp("saved") / "model"), paddle.nn.Linear(200, 3)
    paddle.jit.save(layer, path, [paddle.static.InputSpec([None, 200])])
    return path, X @ layer.weight.numpy()


def ran_on(config):
    predictor = create_predictor(config)
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(X)
    predictor.run()
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    return devices.name_of(output._array.device), output.copy_to_cpu()


def test_plugins_are_listed():
    assert paddle.device.get_all_custom_device_type() == ["acme", "tpu"]
    assert paddle.device.get_available_custom_device() == ["acme:0", "acme:1", "tpu:0", "tpu:1"]
    assert paddle.device.cuda.device_count() == paddle.device.device_count("acme") == 2
    assert paddle.is_compiled_with_custom_device("acme") and paddle.cuda.is_available()


def test_training_follows_set_device_and_leaves_the_default_of_jax():
    def train(places):
        paddle.seed(0)
        model, losses = paddle.nn.Linear(200, 200), []  # Large enough to be donated.
        optimizer = paddle.optimizer.SGD(0.1, model.parameters())
        for place in places:
            assert paddle.set_device(place) == paddle.device._place.as_place(place)
            loss = model(paddle.to_tensor(X)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
            assert lies_on(model.weight) == paddle.get_device() == place
        return losses

    assert train(["cpu", "cpu", "acme:1", "acme:1", "acme:0", "cpu", "acme:1"]) == train(["cpu"] * 7)
    assert jax.numpy.ones(1).device is jax.devices("cpu")[0]


def test_pending_work_runs_where_it_was_recorded():
    with paddle.device.device_guard(ACME):
        inside = paddle.to_tensor(X) * 2
    outside = paddle.to_tensor(X) * 2
    paddle.set_device("gpu:1")
    assert (inside.place, lies_on(inside), lies_on(outside)) == (ACME, "acme:1", "cpu")


def test_moves_keep_values_dtypes_and_gradients():
    x = paddle.to_tensor([1.0, 2.0], "float64", place=ACME, stop_gradient=False)
    y = x.cuda(1)
    assert (x.place, y.place, y.dtype, y.is_cuda) == (ACME, paddle.CUDAPlace(1), paddle.float64, True)
    assert x.to("acme:1") is x and x.to("gpu", "float32").place == paddle.CUDAPlace(0)
    (y * y).sum().backward()
    assert x.grad.tolist() == [2, 4]
    paddle.set_device("gpu")
    assert paddle.ones([2]).cpu().place == paddle.CPUPlace() and paddle.ones([2], device=ACME).place == ACME
    layer = paddle.nn.BatchNorm1D(2).to(ACME)
    assert {lies_on(each) for each in layer.state_dict().values()} == {"acme:1"}
    assert paddle.nn.LayerNorm(2, device=ACME).weight.place == ACME


def test_an_executor_runs_on_its_place():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            total = paddle.static.data("x", [4, 200]).sum()
        (result,) = paddle.static.Executor(ACME).run(program, {"x": X}, [total], return_numpy=False)
    finally:
        paddle.disable_static()
    assert (lies_on(result._held()), paddle.get_device()) == ("acme:1", "cpu")


def test_a_predictor_runs_where_its_config_or_the_environment_says(saved, monkeypatch):
    config = Config(saved[0])
    config.enable_custom_device("acme", 1, PrecisionType.Half)
    place, result = ran_on(config)
    assert place == "acme:1" and 1e-5 < abs(result - saved[1]).max() < 1e-2
    config.enable_use_gpu(100, 1)
    assert ran_on(config)[0] == "gpu:1"
    monkeypatch.setenv("PADDLEJAX_DEVICE", "acme")
    assert ran_on(config)[0] == "acme:1"
    config.disable_gpu()
    assert ran_on(config)[0] == "acme:0" and paddle.set_device("gpu:1") == ACME


def test_a_failed_run_raises_external_with_the_status_and_the_text():
    def exhaust():
        x = paddle.to_tensor(np.ones((100003, 1, 1), np.float32))
        return float((x + x.reshape([-1, 1]) + x.flatten()).sort()[7, 7, 7])  # 4 PB: more than any address space.

    with pytest.raises(jax.errors.JaxRuntimeError):
        exhaust()
    paddle.set_device(ACME)
    with pytest.raises(OSError, match=r"\(External\) CustomDevice error, the error code is : 8\. .*Out of memory"):
        exhaust()
    assert float(paddle.ones([3]).sum()) == 3


def test_a_failed_compile_raises_external(saved, monkeypatch):
    def unknown_call(*args):
        jax.ffi.ffi_call("missing", jax.ShapeDtypeStruct((), np.float32), has_side_effect=True)()
        return lower(*args)

    lower = lowering.lower
    monkeypatch.setattr(lowering, "lower", unknown_call)
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    paddle.set_device(ACME)
    for fail in (lambda: ran_on(Config(saved[0])), lambda: (paddle.to_tensor(X).tanh(), paddle.device.synchronize())):
        with pytest.raises(paddle.errors.External, match=r"the error code is : 5\. .*missing"):
            fail()


def test_a_tpu_says_which_dtypes_it_lacks():
    with pytest.raises(RuntimeError, match="a TPU has no complex128"):
        paddle.to_tensor([1j], "complex128", paddle.TPUPlace())
    paddle.set_device("tpu")
    assert (paddle.to_tensor([1.0]) * 0.5).tolist() == [0.5]
    assert (paddle.to_tensor([1.0]).astype("float64") / 3).tolist() == [1 / 3]  # On the host.


def test_flags_reach_the_code_for_a_gpu(monkeypatch):
    def compiled():
        seen.clear()
        (paddle.to_tensor(X) @ paddle.to_tensor(X.T)).numpy()
        return seen

    seen, compile = [], jax.stages.Lowered.compile

    def watch(lowered, options):
        seen.append(("HIGHEST" in lowered.as_text(), "xla_gpu_deterministic_ops" in options))
        return compile(lowered, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", watch)
    paddle.set_device("gpu")
    assert compiled() == [(True, False)] and compiled() == []
    paddle.set_flags({"FLAGS_cublas_allow_tf32": True, "FLAGS_cudnn_deterministic": 1})
    assert compiled() == [(False, True)]
    paddle.set_flags({"FLAGS_cublas_allow_tf32": False, "FLAGS_cudnn_deterministic": False})


@pytest.mark.parametrize(("device", "usual"), [("gpu", "HIGH"), ("tpu", "HIGHEST")])
def test_products_take_the_precision_in_force_where_they_are_written(device, usual, saved, monkeypatch):
    def precisions():
        paddle.device.synchronize()
        found = [re.findall(r".*(?:precision = \[|<precision |lhs_precision_type = )(\w+)", x) for x in modules]
        modules.clear()
        return [each[0] for each in found if each]

    modules, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda *args: modules.append(args[0].as_text()) or compile(*args)
    )
    monkeypatch.setattr(paddle._engine.devices, "platform", lambda _: device)
    paddle.set_device(device)
    x, image = paddle.to_tensor(X[:, :7]), paddle.to_tensor(np.ones((16, 16, 5, 5), "float32"))
    products = [x @ x.T]
    with jax.default_matmul_precision("bfloat16"):
        products.append(x @ x.T)
    products.append(paddle.nn.functional.conv2d(image, image))
    assert precisions() == ["HIGHEST", "DEFAULT", usual]
    with jax.default_matmul_precision("BF16_BF16_F32"):
        products.append(x @ x.T)
        assert precisions() == ["bf16"]
    paddle.set_flags({"FLAGS_matmul_precision": "high"})
    products.append(x @ x.T)
    ran_on(Config(saved[0]))
    paddle.set_flags({"FLAGS_matmul_precision": ""})
    assert precisions() == ["HIGH", "HIGH"]
    with pytest.raises(ValueError, match="FLAGS_matmul_precision must be one of"):
        paddle.set_flags({"FLAGS_matmul_precision": "low"})


def test_the_precision_flags_hold_inside_a_loop_and_on_a_mesh(monkeypatch):
    def precisions(work):
        modules.clear()
        work().numpy()
        return {found for module in modules for found in re.findall(r"dot_general.*precision = \[(\w+)", module)}

    def on_mesh():
        x = paddle.distributed.shard_tensor(X, paddle.distributed.ProcessMesh([0, 1]), [paddle.distributed.Shard(0)])
        return x @ x.T

    modules, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda *args: modules.append(args[0].as_text()) or compile(*args)
    )
    monkeypatch.setattr(paddle._eager.sharding, "in_use", False)
    paddle.set_device("gpu")
    layer = paddle.nn.GRU(200, 4)
    for allowed, wanted in (True, {"HIGH"}), (False, {"HIGHEST"}):
        paddle.set_flags({"FLAGS_cublas_allow_tf32": allowed})
        assert precisions(lambda: layer(paddle.to_tensor(X[None]))[0]) == precisions(on_mesh) == wanted


def test_run_check_trains_on_each_device(capsys, monkeypatch):
    monkeypatch.delenv("PADDLEJAX_ENGINE")
    before = len(paddle.compile_report())
    paddle.utils.run_check()
    assert capsys.readouterr().out.count("from 1 to 0.25") == 8 == len(paddle.compile_report()) - before
