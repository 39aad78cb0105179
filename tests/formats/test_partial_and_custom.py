"""Loading part of a program, and programs with ops of the user's."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from program_files import DENSE, PARAMETERS, WEIGHTS, Legacy, Pir, record, tensor, write

import paddlejax as paddle
from paddlejax._formats import custom_ops
from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax.ops import OPS

X = np.float32([[1, -2, 3], [0, 1, -4]])


def legacy_training():
    program = Legacy()
    for name in "x", "label":
        program.var(name, (-1, 3))
    for name in "h", "y", "loss":
        program.var(name)
    for name, shape in ("w", (3, 2)), ("w_moment", (3, 2)):
        program.var(name, shape, persistable=True)
    program.op("mul", X="x", Y="w", Out="h", x_num_col_dims=1)
    program.op("dropout", X="h", Out="y", dropout_prob=0.5, dropout_implementation="upscale_in_train", is_test=False)
    program.op("rare_loss", X="y", Label="label", Out="loss")
    program.op("mul_grad", X="x", Out="w@GRAD", op_role=1)
    program.op("momentum", "ParamOut", Param="w", Grad="w@GRAD", ParamOut="w", op_role=2)
    return program.fetch(), "y"


def pir_training():
    program = Pir()
    w, x, label = program.parameter("w", (3, 2)), program.feed("x", (-1, 3)), program.feed("label", (-1, 2))
    h, options = program.op("matmul", x, w), {"is_test": False, "mode": "upscale_in_train"}
    y, _ = program.op("dropout", h, 0, program.constant(0.5), results=[tensor(), tensor()], **options)
    program.op("sgd_", w, program.op("matmul_grad", x, program.op("rare_loss", y, label)))
    return program.fetch(), f"%{y}"


@pytest.mark.parametrize("name, build", [("net.pdmodel", legacy_training), ("net.json", pir_training)])
def test_a_training_program_gives_the_outputs_that_are_asked_for(tmp_path, name, build):
    data, output = build()
    write(tmp_path, {name: data, "net.pdparams": pickle.dumps({"w": WEIGHTS["w"]})})
    with pytest.raises((NotImplementedError, ValueError), match="give load_program the `outputs`"):
        paddle.load_program(tmp_path / "net")
    with pytest.raises(ValueError, match=f"no variable 'z'; the last results .*{output}"):
        paddle.load_program(tmp_path / "net", outputs=["z"])
    program = paddle.load_program(tmp_path / "net", outputs=[output])
    assert ([each.name for each in program.inputs], list(program.params)) == (["x"], ["w"])
    np.testing.assert_allclose(program(X), X @ WEIGHTS["w"], rtol=1e-6)
    write(tmp_path, {"net.pdparams": pickle.dumps({"w": X})})
    with pytest.raises(ValueError, match=r"net.pdparams: parameter 'w' is float32\[3, 2\], but the file has"):
        paddle.load_program(tmp_path / "net", outputs=[output])


def test_a_combined_file_may_hold_the_optimizers_state_too():
    program = paddle.load_program(legacy_training()[0], record(WEIGHTS["w"]) * 2, outputs=["h", "x"])
    np.testing.assert_allclose(program(X)[0], X @ WEIGHTS["w"], rtol=1e-6)


@pytest.fixture
def tables_restored():
    before = [(table, dict(table)) for table in (OPS, LEGACY_OPS, custom_ops.CUSTOM_OPS)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)


@pytest.mark.parametrize("suffix, kind", [(".pdmodel", "mine"), (".json", "3.mine")])
def test_a_registered_op_runs_and_can_be_replaced(tables_restored, engine, tmp_path, suffix, kind):
    data, h = DENSE[suffix](activation=kind), X @ WEIGHTS["w"] + WEIGHTS["b"]
    with pytest.raises(NotImplementedError, match="register_op"):
        paddle.load_program(data, PARAMETERS)
    for factor in 1, 3:
        paddle.register_op("mine")(lambda x, *, factor=factor: jnp.sin(x) * factor)
        program = paddle.load_program(data, PARAMETERS)
        np.testing.assert_allclose(program(X), 2 * factor * np.sin(h), rtol=1e-5)
    gradient = jax.grad(lambda params: program.apply(params, X).sum())(program.params)
    np.testing.assert_allclose(gradient["b"], 6 * np.cos(h).sum(0), rtol=1e-5)
    layer = paddle.jit.load(write(tmp_path, {f"m{suffix}": data, "m.pdiparams": PARAMETERS}) / "m")
    np.testing.assert_allclose(layer(X).numpy(), program(X), rtol=1e-5)
    with pytest.raises(NotImplementedError, match="mine"):
        paddle.jit.save(layer, tmp_path / "again")


def test_a_host_op_with_lists_attributes_and_two_outputs(tables_restored):
    @paddle.register_op("above", inputs=["Parts@VECTOR"], outputs=["Kept", "Count"], host=True)
    def above(parts, *, limits):
        kept = np.concatenate([part[part > limit] for part, limit in zip(parts, limits)])
        return kept, np.int64(len(kept))

    program = Legacy()
    program.feed("x", (-1, 3))
    program.op("above", "Kept Count", **{"Parts@VECTOR": "x x"}, Kept="kept", Count="count", limits=[0, 2])
    kept, count = paddle.load_program(program.fetch("kept", "count"))(X)
    assert (kept.tolist(), count) == ([1, 3, 1, 3], 4)
    with pytest.raises(RuntimeError, match="supported already"):
        paddle.register_op("relu", above)
