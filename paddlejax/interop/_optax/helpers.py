"""What optax lacks. The source of an optimizer includes the functions that it uses, so they need only JAX and optax."""

from collections.abc import Callable
from fnmatch import fnmatchcase

import jax
import jax.numpy as jnp
import optax


def dotted(path: jax.tree_util.KeyPath) -> str:
    """A parameter's path, such as "layers.0.kernel", whether or not an `nnx.Param` still wraps the array."""
    is_wrapped = path[-1:] == (jax.tree_util.GetAttrKey("value"),)
    return jax.tree_util.keystr(path[:-1] if is_wrapped else path, simple=True, separator=".")


def only(*patterns: str) -> Callable[[optax.Params], optax.Params]:
    """A mask of the parameters whose path matches a pattern."""

    def matches(path: jax.tree_util.KeyPath, _: jax.Array) -> bool:
        return any(fnmatchcase(dotted(path), pattern) for pattern in patterns)

    return lambda params: jax.tree.map_with_path(matches, params)


def all_but(*patterns: str) -> Callable[[optax.Params], optax.Params]:
    """A mask of the parameters whose path matches no pattern."""
    return lambda params: jax.tree.map(lambda matches: not matches, only(*patterns)(params))


def clip_between(low: float, high: float) -> optax.GradientTransformation:
    """Limits each element of the gradients."""
    return optax.stateless_with_tree_map(lambda grad, _: jnp.clip(grad, low, high))


def clip_each_norm(limit: float) -> optax.GradientTransformation:
    """Limits the norm of each gradient by itself."""
    return optax.stateless_with_tree_map(lambda grad, _: grad * limit / jnp.maximum(jnp.linalg.norm(grad), limit))


def add_l1_decay(coefficient: float) -> optax.GradientTransformation:
    """Adds the gradient of an L1 penalty."""
    return optax.stateless_with_tree_map(lambda grad, param: grad + coefficient * jnp.sign(jnp.asarray(param)))


def with_master_weights(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Has `inner` update a float32 copy of the parameters, so that small steps are not rounded away."""

    def init(params: optax.Params) -> tuple:
        master = jax.tree.map(lambda param: jnp.array(param, jnp.float32), params)
        return {"master": master}, inner.init(master)

    def update(grads: optax.Updates, state: tuple, params: optax.Params) -> tuple:
        updates, inner_state = inner.update(optax.tree.cast(grads, jnp.float32), state[1], state[0]["master"])
        master = optax.apply_updates(state[0]["master"], updates)
        return optax.tree.sub(master, params), ({"master": master}, inner_state)

    return optax.GradientTransformation(init, update)


def from_rule(rule: Callable[..., tuple], **starts: float | Callable) -> optax.GradientTransformation:
    """Applies `rule(step, grad, *accumulators)`, which gives the update and the new accumulators, to each parameter.

    Steps count from 1. An accumulator starts full of a number, or as a function of its parameter.
    """

    def init(params: optax.Params) -> dict:
        return {"count": jnp.zeros((), jnp.int32)} | {
            name: jax.tree.map(start, params) if callable(start) else optax.tree.full_like(params, start)
            for name, start in starts.items()
        }

    def update(grads: optax.Updates, state: dict, params: optax.Params | None = None) -> tuple:
        step, old = state["count"] + 1, [state[name] for name in starts]
        results = jax.tree.map(lambda *arrays: rule(step, *arrays), grads, *old)
        updates, *new = jax.tree.transpose(jax.tree.structure(grads), jax.tree.structure((0, *starts)), results)
        return updates, {"count": step, **dict(zip(starts, new, strict=True))}

    return optax.GradientTransformation(init, update)


def scale_by_amsgrad(b1: float, b2: float, eps: float) -> optax.GradientTransformation:
    """Paddle's AMSGrad. Unlike optax's, it takes the maximum before it corrects the bias."""

    def rule(step: jax.Array, grad: jax.Array, mu: jax.Array, nu: jax.Array, nu_max: jax.Array) -> tuple:
        mu, nu = b1 * mu + (1 - b1) * grad, b2 * nu + (1 - b2) * grad**2
        nu_max = jnp.maximum(nu_max, nu)
        return mu / (1 - b1**step) / (jnp.sqrt(nu_max / (1 - b2**step)) + eps), mu, nu, nu_max

    return from_rule(rule, mu=0.0, nu=0.0, nu_max=0.0)


def scale_by_adamax(b1: float, b2: float, eps: float) -> optax.GradientTransformation:
    """Paddle's Adamax. Unlike optax's, it adds `eps` to the old norm."""

    def rule(step: jax.Array, grad: jax.Array, moment: jax.Array, inf_norm: jax.Array) -> tuple:
        moment, inf_norm = b1 * moment + (1 - b1) * grad, jnp.maximum(abs(grad), b2 * inf_norm + eps)
        return moment / (1 - b1**step) / inf_norm, moment, inf_norm

    return from_rule(rule, moment=0.0, inf_norm=0.0)


def scale_by_adagrad(eps: float, start: float) -> optax.GradientTransformation:
    """Paddle's Adagrad. Unlike optax's, it adds `eps` outside the root."""

    def rule(step: jax.Array, grad: jax.Array, moment: jax.Array) -> tuple:
        moment = moment + grad**2
        return grad / (jnp.sqrt(moment) + eps), moment

    return from_rule(rule, moment=start)


def scale_by_nadam(b1: float, b2: float, eps: float, momentum_decay: float) -> optax.GradientTransformation:
    """Paddle's NAdam. Unlike optax's, its momentum rises from `b1 / 2` to `b1`."""

    def rule(step: jax.Array, grad: jax.Array, *state: jax.Array) -> tuple:
        mu, nu, decay_pow, mu_product = state
        mu, nu, decay_pow = b1 * mu + (1 - b1) * grad, b2 * nu + (1 - b2) * grad**2, decay_pow * 0.96
        now, following = (b1 * (1 - 0.5 * power**momentum_decay) for power in (decay_pow, decay_pow * 0.96))
        mu_product = mu_product * now
        ahead = following * mu / (1 - mu_product * following) + (1 - now) * grad / (1 - mu_product)
        return ahead / (jnp.sqrt(nu / (1 - b2**step)) + eps), mu, nu, decay_pow, mu_product

    return from_rule(rule, mu=0.0, nu=0.0, momentum_decay_pow=1.0, mu_product=1.0)


def scale_by_radam(b1: float, b2: float, eps: float) -> optax.GradientTransformation:
    """Paddle's RAdam. Unlike optax's, it adds `eps` before it corrects the bias."""

    def rule(step: jax.Array, grad: jax.Array, mu: jax.Array, nu: jax.Array, power: jax.Array, rho: jax.Array) -> tuple:
        mu, nu, power = b1 * mu + (1 - b1) * grad, b2 * nu + (1 - b2) * grad**2, power * b2
        rho = (rho * (b2 - power) + power) / (1 - power)  # A closed form rounds otherwise, and may switch a step early.
        longest = 2 / (1 - jnp.asarray(b2, rho.dtype)) - 1
        length = longest - 2 * rho
        rectifier = jnp.sqrt((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length))
        adaptive = jnp.where(length > 5, rectifier * jnp.sqrt(1 - power) / (jnp.sqrt(nu) + eps), 1)
        return mu / (1 - b1**step) * adaptive, mu, nu, power, rho

    return from_rule(rule, mu=0.0, nu=0.0, beta2_pow=1.0, rho=1.0)


def rprop(start: float, lowest: float, highest: float, shrink: float, grow: float) -> optax.GradientTransformation:
    """Paddle's Rprop. Unlike optax's, it moves by this step's sign."""

    def rule(step: jax.Array, grad: jax.Array, previous: jax.Array, rates: jax.Array) -> tuple:
        agreement = grad * previous
        rates = jnp.clip(rates * jnp.where(agreement > 0, grow, jnp.where(agreement < 0, shrink, 1)), lowest, highest)
        grad = jnp.where(agreement < 0, 0, grad)
        return -jnp.sign(grad) * rates, grad, rates

    return from_rule(rule, prevs=0.0, learning_rates=start)


def average_recent(count: int) -> optax.GradientTransformation:
    """The mean of the last `count` gradients."""

    def rule(step: jax.Array, grad: jax.Array, total: jax.Array, recent: jax.Array) -> tuple:
        oldest = (step - 1) % count
        total = total - recent[oldest] + grad
        return total / jnp.minimum(step, count), total, recent.at[oldest].set(grad)

    return from_rule(rule, total=0.0, recent=lambda param: jnp.zeros((count, *param.shape), param.dtype))


def half_cosine(start: float | jax.Array, end: float | jax.Array, progress: jax.typing.ArrayLike) -> jax.Array:
    """Goes from `start` to `end` as `progress` goes from 0 to 1, and then back."""
    return end + (start - end) * (1 + jnp.cos(jnp.pi * progress)) / 2


def cosine_restarts(start: float, end: float, period: int, growth: int) -> Callable:
    """Falls along a cosine and restarts, each time with `growth` times the period."""
    restarts = [0.0, float(period)]
    while restarts[-1] < 2**31:
        restarts.append(restarts[-1] * growth + period)

    def schedule(step: jax.Array) -> jax.Array:
        steps = jnp.array(restarts)
        index = jnp.sum(step >= steps[1:])
        return half_cosine(start, end, (step - steps[index]) / (steps[index + 1] - steps[index]))

    return schedule


def polynomial_restarts(start: float, end: float, power: float, period: int) -> Callable:
    """Falls from `start` at step 0 towards `end` at the next multiple of `period`."""

    def schedule(step: jax.Array) -> jax.Array:
        length = period * jnp.maximum((step + period - 1) // period, 1)
        return (start - end) * ((length - step) / length) ** power + end

    return schedule


def one_cycle(steps: list[float], rates: list[float], cosine: bool) -> Callable:
    """Passes through each rate at its step, along cosines or lines, and stays at the last."""

    def schedule(step: jax.Array) -> jax.Array:
        phase = jnp.sum(step > jnp.array(steps[1:-1]))
        (first, last), (start, end) = (jnp.array(each)[phase + jnp.arange(2)] for each in (steps, rates))
        progress = jnp.where(step < last, (step - first) / (last - first), 1)
        return half_cosine(start, end, progress) if cosine else start + (end - start) * progress

    return schedule


def triangles(low: float, high: float, up: int, down: int, per_cycle: float = 1.0, per_step: float = 1.0) -> Callable:
    """Rises for `up` steps and falls for `down`, over and over. The swing shrinks by a factor per cycle or per step."""

    def schedule(step: jax.Array) -> jax.Array:
        cycle, position = divmod(step, up + down)
        height = jnp.minimum(position / up, (up + down - position) / down)
        return low + (high - low) * height * per_cycle**cycle * per_step**step

    return schedule
