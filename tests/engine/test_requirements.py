"""Elements for which Paddle raises, and JAX would go on, raise in every mode."""

import numpy as np
import pytest

import paddlejax as paddle

linalg = paddle.linalg
MATRICES = np.float32([[2, 1], [1, 2]]), np.ones((2, 2), "float32")
INTEGERS = np.int64([3, 2]), np.int64([3, 0])
CASES = {
    "inv": (linalg.inv, MATRICES, "singular"),
    "solve": (lambda x: linalg.solve(x, x + 1), MATRICES, "singular"),
    "matrix_power": (lambda x: linalg.matrix_power(x, -2), MATRICES, "singular"),
    "cholesky": (lambda x: linalg.cholesky(x * 2 - paddle.eye(2)), MATRICES, "positive definite"),
    "floor_divide": (lambda x: 7 // x, INTEGERS, "division by zero"),
    "remainder": (lambda x: 7 % (x * 1.0).astype("int64"), INTEGERS, "division by zero"),
}


@pytest.mark.parametrize("name", CASES)
def test_bad_elements_raise_after_good_ones_have_run(run, name):
    function, (good, bad), problem = CASES[name]
    assert np.isfinite(run(function, paddle.to_tensor(good)).numpy()).all()
    with pytest.raises(ValueError, match=problem):
        run(function, paddle.to_tensor(bad)).numpy()


@pytest.mark.parametrize("engine", ["host", "xla"])
def test_a_loop_and_a_saved_program_check_their_divisors(monkeypatch, tmp_path, engine):
    monkeypatch.setenv("PADDLEJAX_ENGINE", engine)

    def digits(x, base):
        count = paddle.zeros([], "int64")
        while x > 0:
            x, count = x // base, count + 1
        return count

    function = paddle.jit.to_static(digits, [paddle.static.InputSpec([], "int64")] * 2, full_graph=True)
    paddle.jit.save(function, path := str(tmp_path / "digits"))
    for each in function, paddle.jit.load(path):
        assert int(each(paddle.to_tensor(345), paddle.to_tensor(10))) == 3
        with pytest.raises(ValueError, match="division by zero"):
            int(each(paddle.to_tensor(345), paddle.to_tensor(0)))


def test_dygraph_raises_for_a_matrix_at_the_call():
    for _ in range(3):
        x = paddle.to_tensor(MATRICES[1]) * 2 - paddle.eye(2)
        with pytest.raises(ValueError, match="positive definite"):
            linalg.cholesky(x)
        assert float(linalg.cholesky(x + 3 * paddle.eye(2))[0, 0]) == 2
