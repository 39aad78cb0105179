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
from paddlejax._core.lru import Lru  # noqa: E402
from paddlejax._eager import running  # noqa: E402
from paddlejax._engine import devices, homes  # noqa: E402
from paddlejax._engine.xla import lowering  # noqa: E402
from paddlejax.inference import Config, PrecisionType, create_predictor  # noqa: E402

ACME = paddle.CustomPlace("acme", 1)
CPU, GPU = paddle.CPUPlace(), paddle.CUDAPlace(0)
X = np.random.default_rng(0).standard_normal((4, 200)).astype(np.float32)


@pytest.fixture(autouse=True)
def compiled_and_back_on_the_cpu(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    yield
    monkeypatch.delenv("PADDLEJAX_DEVICE", raising=False)
    paddle.set_device("cpu")


@pytest.fixture
def launched_on(monkeypatch):
    names, launch = [], jax.stages.Compiled.__call__

    def watch(*args):
        results = launch(*args)
        names.append(devices.name_of(jax.tree.leaves(results)[0].device))
        return results

    paddle.device.synchronize()
    monkeypatch.setattr(jax.stages.Compiled, "__call__", watch)
    return names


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


def test_ops_stop_looking_at_their_inputs_once_one_device_is_left():
    """It comes first, since the caches of other tests keep arrays on their devices."""
    paddle.set_device("gpu")
    x = paddle.ones([2]) + 1
    assert homes.sole
    on_cpu = x.cpu()
    assert not homes.sole
    del on_cpu
    assert homes.sole


def test_plugins_are_listed():
    assert paddle.device.get_all_custom_device_type() == ["acme", "tpu"]
    assert paddle.device.get_available_custom_device() == ["acme:0", "acme:1", "tpu:0", "tpu:1"]
    assert paddle.device.cuda.device_count() == paddle.device.device_count("acme") == 2
    assert paddle.is_compiled_with_custom_device("acme") and paddle.cuda.is_available()


def test_training_follows_set_device_and_leaves_the_default_of_jax():
    def train(places):
        paddle.set_device("cpu")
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

    assert train(["cpu", "cpu", "acme:1", "acme:1", "acme:0", "acme:1"]) == train(["cpu"] * 6)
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


def test_ops_run_where_their_inputs_are(launched_on):
    before = paddle.to_tensor(X)
    paddle.set_device("gpu")
    on_gpu = paddle.to_tensor(X) * 2
    with paddle.device.device_guard("cpu"):
        inside = paddle.rand(X.shape)
    for x in before, inside, on_gpu.cpu(), paddle.to_tensor(X, place=CPU), paddle.ones(X.shape, device="cpu"):
        launched_on.clear()
        results = (x + 1).sum(), paddle.nn.functional.dropout(x), paddle.zeros_like(x), x.unique(), x[x > 0], x[1]
        places = [each.place for each in results]
        assert [each.numpy() is not None and each.place for each in results] == places == [CPU] * 6
        assert set(launched_on) == {"cpu"}
        for _ in range(3):
            mixed = x + on_gpu
            assert mixed.place == GPU and lies_on(mixed) == "gpu:0" and x.place == CPU
        np.testing.assert_array_equal(mixed, x.numpy() + 2 * X)
    assert lies_on(before + paddle.ones([1])) == "gpu:0"
    paddle.set_device("cpu")
    assert lies_on(on_gpu + 1) == "gpu:0"


@pytest.mark.parametrize("engine", ["xla", "auto"])
@pytest.mark.parametrize("current, place", [("gpu:0", "cpu"), ("gpu:0", "gpu:1"), ("cpu", "gpu:0")])
def test_a_model_trains_where_it_was_moved(monkeypatch, launched_on, engine, current, place):
    def train(place):
        paddle.seed(0)
        model, losses = paddle.nn.Sequential(paddle.nn.Linear(200, 200), paddle.nn.BatchNorm1D(200)), []
        state = {name: each.clone() for name, each in model.state_dict().items()}
        model.to(place).set_state_dict(state)
        optimizer = paddle.optimizer.AdamW(0.1, parameters=model.parameters())
        for _ in range(3):
            launched_on.clear()
            x = paddle.to_tensor(X, place="cpu" if place == "cpu" else None)
            (loss := (model(x) - x).square().mean()).backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
        tensors = [loss, *model.parameters(), model[0].weight.grad]
        assert {each.place for each in tensors} == {paddle.device._place.as_place(place)}
        assert launched_on in ([place], [place] if engine == "xla" else [])
        return losses

    monkeypatch.setenv("PADDLEJAX_ENGINE", engine)
    paddle.set_device(current)
    np.testing.assert_allclose(train(place), train(current), 1e-5)


def test_what_a_layer_makes_for_itself_has_no_say(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_ENGINE", "host")
    paddle.set_device("gpu")
    x = paddle.ones([1, 2, 3]).cpu()
    assert paddle.nn.LSTM(3, 2).cpu()(x)[0].place == paddle.nn.functional.gumbel_softmax(x).place == CPU


def test_a_gradient_goes_back_to_where_its_tensor_is():
    paddle.set_device("gpu")
    x = paddle.to_tensor([1.0, 2.0], place="cpu", stop_gradient=False)
    ((x * 3).cuda(1) * paddle.to_tensor([4.0, 5.0])).cuda(0).sum().backward()
    assert (x.grad.tolist(), x.grad.place) == ([12, 15], CPU)
    with paddle.no_grad():
        for write in (x.set_value, x.copy_, lambda _: x.uniform_()):
            write(paddle.ones([2]) * 2)
            assert x.place == CPU


def test_weights_that_stay_behind_are_copied_once(monkeypatch):
    layer, sent, put = paddle.nn.Linear(200, 200), [], jax.device_put
    paddle.set_device("gpu")
    monkeypatch.setattr(jax, "device_put", lambda x, *rest: sent.append(getattr(x, "shape", None)) or put(x, *rest))
    for _ in range(4):
        assert lies_on(layer(paddle.to_tensor(X))) == "gpu:0"
    assert sent.count((200, 200)) == 1 and layer.weight.place == CPU


def test_the_cpu_serves_even_if_jax_was_started_without_one(monkeypatch, launched_on):
    paddle.set_device("gpu")
    monkeypatch.setattr(devices, "by_kind", {"gpu": devices.by_kind()["gpu"]}.copy)
    y = paddle.to_tensor(X).cpu() * 2
    assert (y.tolist(), y.place, launched_on) == ((X * 2).tolist(), CPU, [])
    monkeypatch.undo()


def test_batches_belong_on_the_places_of_their_loader():
    paddle.set_device("gpu")
    for places, wanted in (None, GPU), (CPU, CPU), ([ACME], ACME):
        ((x,),) = paddle.io.DataLoader([(row,) for row in X], batch_size=4, places=places)
        assert x.place == (x * 2).place == wanted


def test_an_executor_runs_on_its_place():
    on_gpu = paddle.to_tensor(X, place=GPU)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            total = paddle.static.data("x", [4, 200]).sum()
        (result,) = paddle.static.Executor(ACME).run(program, {"x": on_gpu}, [total], return_numpy=False)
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


class PartlyDouble(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.narrow, self.wide = paddle.nn.Linear(200, 9), paddle.nn.Linear(9, 9).astype("float64")

    def forward(self, x):
        y = self.wide((self.narrow(x) * 0.5).astype("float64"))
        if y.sum() > 0:
            y = y / 3
        return y, y.astype("float32").tanh() + paddle.linspace(x[0, 0], x[0, 1], 9)


@pytest.mark.parametrize("mode", ["dygraph", "to_static", "jit.load", "load_program", "executor"])
def test_a_tpu_leaves_float64_work_to_the_host_in_any_mode(monkeypatch, tmp_path, mode):
    def watch(lowered, *options):
        modules.append(lowered.as_text())
        return compile(lowered, *options)

    paddle.set_device("tpu")
    model, path, x = PartlyDouble(), str(tmp_path / "model"), paddle.to_tensor(X)
    paddle.jit.save(model, path, [paddle.static.InputSpec(X.shape)])
    with monkeypatch.context() as patch:
        patch.setenv("PADDLEJAX_ENGINE", "host")
        expected = [each.numpy() for each in model(x)]
    modules, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", watch)
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    for cache in "_by_recording", "_by_graph":
        monkeypatch.setattr(running, cache, Lru(64))
    if mode == "executor":
        with paddle.static.program_guard(paddle.static.Program()):
            paddle.enable_static()
            try:
                executor = paddle.static.Executor()
                program, (name,), outputs = paddle.static.load_inference_model(path, executor)
                results = executor.run(program, {name: X}, outputs)
            finally:
                paddle.disable_static()
    elif mode == "load_program":
        results = paddle.load_program(path)(X)
    else:
        model = paddle.jit.to_static(model) if mode == "to_static" else model
        results = (paddle.jit.load(path) if mode == "jit.load" else model)(x)
        results[1].sum().backward()
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(result), wanted, 1e-4, 1e-5, strict=True)
    assert any("dot_general" in each for each in modules) and not any("x9xf64" in x or "<9xf64" in x for x in modules)


def test_a_float32_graph_is_one_launch_on_a_tpu(saved, launched_on):
    paddle.set_device("tpu")
    function = paddle.jit.to_static(lambda x: (x * 0.5 + 1).clip(0, 2).pow(2.5), full_graph=True)
    for run in (function, paddle.jit.load(saved[0])):
        launched_on.clear()
        run(paddle.to_tensor(X)).numpy()
        assert launched_on == ["tpu:0"]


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
