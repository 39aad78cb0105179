"""Update rules. Each takes a parameter, its gradient, the learning rate and its state, and returns the new ones.

They are private because PHI's ops of these names also carry master weights and switches that we keep outside.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax

from paddlejax.ops.declaration import Array, Arrays, Namespace
from paddlejax.ops.registry import kernel


def _norm(x: Array, xp: Namespace) -> Array:
    return xp.sqrt(xp.sum(x * x))


def _stored(xp: Namespace, *arrays: Array) -> Arrays:
    """Keeps XLA from computing new state again inside the update, for which it would copy the old state first."""
    return lax.optimization_barrier(arrays) if xp is jnp else arrays


def _blend(old: Array, new: Array, share: Array) -> Array:
    """`share` of the old value, and the rest of the new."""
    return share * old + (1 - share) * new


# `settings` are 0-D operands, so that changing one compiles nothing. The first is always the learning rate.


@kernel
def _sgd(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    return [param - settings[0] * grad]


@kernel
def _momentum(
    param: Array, grad: Array, state: Arrays, settings: Arrays, *, use_nesterov: bool, xp: Namespace = jnp
) -> Arrays:
    rate, momentum = settings
    (velocity,) = _stored(xp, momentum * state[0] + grad)
    return [param - rate * (grad + momentum * velocity if use_nesterov else velocity), velocity]


@kernel
def _adam(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (rate, beta1, beta2, epsilon, decay, power1, power2), (first, second, *largest) = settings, state
    first, second = _stored(xp, _blend(first, grad, beta1), _blend(second, grad * grad, beta2))
    largest = [xp.maximum(each, second) for each in largest]  # Only AMSGrad keeps it.
    correction = xp.sqrt(1 - power2)
    step = rate * correction / (1 - power1)
    param = param * (1 - rate * decay) - step * (first / (xp.sqrt([second, *largest][-1]) + epsilon * correction))
    return [param, first, second, *largest]


@kernel
def _adamax(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (rate, beta1, beta2, epsilon, power), (moment, largest) = settings, state
    moment, largest = _blend(moment, grad, beta1), xp.maximum(abs(grad), beta2 * largest + epsilon)
    return [param - rate / (1 - power) * moment / largest, moment, largest]


@kernel
def _adagrad(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (rate, epsilon), total = settings, state[0] + grad * grad
    return [param - rate * grad / (xp.sqrt(total) + epsilon), total]


@kernel
def _adadelta(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (rate, epsilon, rho), (grads, updates) = settings, state
    grads = _blend(grads, grad * grad, rho)
    update = xp.sqrt((updates + epsilon) / (grads + epsilon)) * grad
    return [param - rate * update, grads, _blend(updates, update * update, rho)]


@kernel
def _rmsprop(
    param: Array, grad: Array, state: Arrays, settings: Arrays, *, centered: bool, xp: Namespace = jnp
) -> Arrays:
    (rate, rho, epsilon, momentum), (velocity, square, mean) = settings, state
    square, mean = _blend(square, grad * grad, rho), _blend(mean, grad, rho) if centered else mean
    velocity = momentum * velocity + rate * grad / xp.sqrt((square - mean * mean if centered else square) + epsilon)
    return [param - velocity, velocity, square, mean]


@kernel
def _lamb(param: Array, grad: Array, state: Arrays, settings: Arrays, *, adapt: bool, xp: Namespace = jnp) -> Arrays:
    (rate, beta1, beta2, epsilon, decay, power1, power2), (first, second) = settings, state
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    update = first / (1 - power1) / (xp.sqrt(second / (1 - power2)) + epsilon) + decay * param
    if adapt:
        size, change = _norm(param, xp), _norm(update, xp)
        rate = rate * xp.where((size > 0) & (change > 0), size / change, 1)
    return [param - rate * update, first, second]


@kernel
def _nadam(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (rate, beta1, beta2, epsilon, momentum_decay), (schedule, power2, product, first, second) = settings, state
    schedule, power2 = schedule * 0.96, power2 * beta2
    now, following = (beta1 * (1 - 0.5 * each**momentum_decay) for each in (schedule, schedule * 0.96))
    product = product * now
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    ahead = following * first / (1 - product * following) + (1 - now) * grad / (1 - product)
    return [param - rate * ahead / (xp.sqrt(second / (1 - power2)) + epsilon), schedule, power2, product, first, second]


@kernel
def _radam(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (rate, beta1, beta2, epsilon), (power1, power2, lag, first, second) = settings, state
    power1, power2 = power1 * beta1, power2 * beta2
    lag = (lag * (beta2 - power2) + power2) / (1 - power2)  # After t steps, t * beta2**t / (1 - beta2**t).
    first, second = _blend(first, grad, beta1), _blend(second, grad * grad, beta2)
    longest = 2 / (1 - beta2) - 1
    length = longest - 2 * lag
    rectifier = xp.sqrt((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length))
    adaptive = xp.where(length > 5, rectifier * xp.sqrt(1 - power2) / (xp.sqrt(second) + epsilon), 1)
    return [param - rate * first / (1 - power1) * adaptive, power1, power2, lag, first, second]


@kernel
def _rprop(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    (_, lowest, highest, shrink, grow), (previous, rates) = settings, state
    agreement = grad * previous
    rates = xp.clip(rates * xp.where(agreement > 0, grow, xp.where(agreement < 0, shrink, 1)), lowest, highest)
    grad = xp.where(agreement < 0, 0, grad)
    return [param - xp.sign(grad) * rates, grad, rates]


@kernel
def _asgd(param: Array, grad: Array, state: Arrays, settings: Arrays, *, xp: Namespace = jnp) -> Arrays:
    total, recent, steps = state
    is_oldest = (xp.arange(len(recent)) == steps % len(recent)).reshape((-1,) + (1,) * param.ndim)
    total = total - xp.sum(xp.where(is_oldest, recent, 0), 0) + grad
    count = xp.minimum(steps + 1, len(recent)).reshape(()).astype(param.dtype)
    return [param - settings[0] / count * total, total, xp.where(is_oldest, grad, recent), steps + 1]


@kernel
def _add_decay(grad: Array, param: Array, coefficient: Array, *, l1: bool, xp: Namespace = jnp) -> Array:
    return grad + coefficient * (xp.sign(param) if l1 else param)


@kernel
def _clip_by_joint_norm(grads: Arrays, limit: Array, *, xp: Namespace = jnp) -> Arrays:
    """Scale all of `grads` alike, so that their norm as one vector is at most `limit`."""
    wide = [each.astype(jnp.promote_types(each.dtype, "float32")) for each in grads]
    norm = xp.sqrt(sum(xp.sum(each * each) for each in wide))
    factor = limit.astype(norm.dtype) / xp.maximum(norm, limit.astype(norm.dtype))
    return [(each * factor.astype(each.dtype)).astype(grad.dtype) for each, grad in zip(wide, grads)]


@kernel
def _unscale(grads: Arrays, scale: Array, *, xp: Namespace = jnp) -> tuple[Arrays, Array]:
    """The gradients over the loss scale, and whether any element of them is not finite."""
    finite = xp.all(xp.asarray([xp.all(xp.isfinite(each)) for each in grads], bool))
    return [(each / scale.reshape(())).astype(each.dtype) for each in grads], ~finite


@kernel
def _next_loss_scale(
    scale: Array, counts: Array, overflows: Arrays, settings: Arrays, *, xp: Namespace = jnp
) -> tuple[Array, Array]:
    """`counts` are of good and of bad steps in a row. `settings` are a factor for each, then the count it needs."""
    overflow = xp.any(xp.stack(overflows))
    counts = (counts + 1) * xp.stack([~overflow, overflow])
    reached = counts >= xp.stack(settings[2:])
    changed = scale * xp.prod(xp.where(reached, xp.stack(settings[:2]), 1))
    return xp.where(xp.isfinite(changed), changed, scale), counts * ~reached
