import numpy as np
import pytest
import training_programs as programs

import paddlejax as paddle
from paddlejax import fluid, static
from paddlejax.errors import InvalidArgument, Unimplemented

pytestmark = [pytest.mark.usefixtures("run"), pytest.mark.parametrize("engine", ["host"], indirect=True)]
ONES = {"x": np.ones((4, 3), "float32")}


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "last")


def reparsed(prefix):
    static.save(static.default_main_program(), prefix)
    return static.Program.parse_from_string(static.load_from_file(f"{prefix}.pdmodel"))


@pytest.mark.parametrize("optimizer", programs.OPTIMIZERS)
def test_training_goes_on_from_paddles_files(optimizer, prefix):
    with np.load(programs.RECORDED) as recorded:
        for suffix in programs.SUFFIXES:
            recorded[f"{optimizer}.{suffix}"].tofile(f"{prefix}.{suffix}")
        got = programs.resumed(paddle, prefix, str(recorded[f"{optimizer}.loss"]))
        np.testing.assert_allclose(got, recorded[f"{optimizer}.losses"], rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["Momentum", "AdamW"])
def test_training_goes_on_from_our_files_as_it_would_have(optimizer, prefix):
    main, loss = programs.saved_after_one_step(paddle, optimizer, prefix)
    assert programs.resumed(paddle, prefix, loss) == programs.losses(paddle, main, loss)


def test_a_parsed_program_draws_anew_and_can_be_exported(run, prefix):
    y = paddle.nn.functional.dropout(static.nn.fc(static.data("x", [None, 3]), 16))
    paddle.optimizer.SGD(0.0).minimize(y.mean())
    run(**ONES)
    program = reparsed(prefix)
    first, second = (run(y.name, program=program, **ONES)[0] for _ in range(2))
    assert ((first == 0) != (second == 0)).any()
    ends = [program.global_block().var(name) for name in ("x", y.name)]
    static.save_inference_model(f"{prefix}_served", *ends, None, program=program)
    served = paddle.load_program(prefix.removesuffix("last"))  # The checkpoint beside it is no second model.
    np.testing.assert_allclose(2 * served(ONES["x"])[first != 0], first[first != 0], rtol=1e-5)


def test_a_program_that_calls_python_saves_its_state_and_says_why_not_its_ops(run, prefix):
    static.Print(static.nn.fc(static.data("x", [None, 3]), 1))
    static.Executor().run(static.default_startup_program())
    with pytest.raises(Unimplemented, match="calls Python"):
        reparsed(prefix)
    assert len(static.load_program_state(prefix)) == 2


def test_a_truncated_program_is_refused():
    static.nn.fc(static.data("x", [None, 3]), 1)
    with pytest.raises(InvalidArgument, match="truncated or damaged"):
        static.Program.parse_from_string(static.default_main_program().desc.serialize_to_string()[:-9])


def test_a_checkpoint_leaves_a_served_model_of_the_same_name(run, prefix):
    y = static.nn.fc(x := static.data("x", [None, 3]), 1)
    (want,) = run(y, **ONES)
    static.save_inference_model(prefix, [x], [y], None, format="pdmodel")
    static.save(static.default_main_program(), prefix)
    np.testing.assert_allclose(paddle.load_program(prefix)(ONES["x"]), want, rtol=1e-5)


@pytest.mark.parametrize("filename", [None, "all"])
def test_fluids_parameter_files_load_without_a_program(run, tmp_path, filename):
    y = static.nn.fc(static.data("x", [None, 3]), 1, weight_attr="layer/w")
    (want,), main = run(y, **ONES), static.default_main_program()
    fluid.io.save_params(None, tmp_path, main, filename)
    with static.scope_guard(static.Scope()):
        static.load(main, tmp_path / (filename or ""), None)
        assert run(y, **ONES)[0].tolist() == want.tolist()
    if not filename:
        shapes = {name: array.shape for name, array in paddle.load(tmp_path).items()}
        assert shapes == {"fc_0.b_0": (1,), "layer/w": (3, 1)}
        (tmp_path / "notes.txt").write_text("not a tensor, but long enough to be one")
        with pytest.raises(InvalidArgument, match=r"notes\.txt"):
            paddle.load(tmp_path)
