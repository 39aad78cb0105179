"""Quasi-Newton minimisers, on SciPy's, in dygraph. SciPy's own line search chooses its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import enable_grad, grad
from paddlejax.tensor.creation import to_tensor

__all__ = ["minimize_bfgs", "minimize_lbfgs"]

Objective = Callable[[Tensor], Tensor]


def _minimised(function: Objective, start: Tensor, dtype: Any, search: Any, method: str, **options: Any) -> Any:
    from scipy import optimize

    require_dynamic("minimising a function")
    if search != ("strong_wolfe", 1.0):
        raise Unimplemented(f"a line search with line_search_fn and initial_step_length {search}")

    @enable_grad()
    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        value = function(x := to_tensor(point, dtype, stop_gradient=False))
        return value.item(), np.asarray(grad(value, x)[0], float)

    found = optimize.minimize(evaluate, start.numpy().astype(float), method=method, jac=True, options=options)
    # Status 2 means that rounding allows no further progress.
    figures = [to_tensor(each, dtype) for each in (found.x, found.fun, found.jac)]
    return to_tensor([found.status in (0, 2)]), to_tensor([found.nfev]), *figures, found.hess_inv


def minimize_bfgs(
    objective_func: Objective,
    initial_position: Tensor,
    max_iters: int = 50,
    tolerance_grad: float = 1e-07,
    tolerance_change: float = 1e-09,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Whether it converged, the calls, the position, its value and gradient, and the inverse Hessian's estimate."""
    if max_line_search_iters != 50:
        raise Unimplemented("minimize_bfgs with max_line_search_iters")
    estimate = None if initial_inverse_hessian_estimate is None else initial_inverse_hessian_estimate.numpy()
    options = {"maxiter": max_iters, "gtol": tolerance_grad, "xrtol": tolerance_change, "hess_inv0": estimate}
    search = line_search_fn, initial_step_length
    *results, inverse = _minimised(objective_func, initial_position, dtype, search, "BFGS", **options)
    return *results, to_tensor(inverse, dtype)


def minimize_lbfgs(
    objective_func: Objective,
    initial_position: Tensor,
    history_size: int = 100,
    max_iters: int = 50,
    tolerance_grad: float = 1e-08,
    tolerance_change: float = 1e-08,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Whether it converged, the number of calls, the position, and its value and gradient."""
    if initial_inverse_hessian_estimate is not None:
        raise Unimplemented("minimize_lbfgs with initial_inverse_hessian_estimate")
    limits = {"maxcor": history_size, "maxiter": max_iters, "maxls": max_line_search_iters}
    options, search = limits | {"gtol": tolerance_grad, "ftol": tolerance_change}, (line_search_fn, initial_step_length)
    return _minimised(objective_func, initial_position, dtype, search, "L-BFGS-B", **options)[:-1]
