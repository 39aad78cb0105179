"""The spellings of losses."""

from __future__ import annotations

from paddlejax.interop._port.sites import Argument, Site
from paddlejax.interop._port.spellings import spells
from paddlejax.interop._port.trees import Unportable


def _reduced(site: Site, losses: str) -> str:
    reduction = site.reduction.constant
    if reduction == "batchmean":
        return f"({losses}).sum() / len({site.first})"
    return f"({losses}).{reduction}()" if reduction in ("mean", "sum") else losses


def _fixed(label: Argument) -> str:
    """Paddle gives these labels no gradient."""
    return f"lax.stop_gradient({label})" if any(each.needs_gradient for each in label.tensors) else f"{label}"


@spells("mse_loss")
def _squares(site: Site) -> str:
    return _reduced(site, f"({site.input} - {site.label}) ** 2")


@spells("l1_loss")
def _distances(site: Site) -> str:
    return _reduced(site, f"jnp.abs({site.input} - {site.label})")


@spells("smooth_l1_loss")
def _huber(site: Site) -> str:
    return _reduced(site, f"optax.huber_loss({site.input}, {site.label}, delta={site.delta})")


@spells("kl_div")
def _divergence(site: Site) -> str:
    label = _fixed(site.label)
    return _reduced(site, f"jax.scipy.special.xlogy({label}, {label}) - {label} * {site.input}")


@spells("binary_cross_entropy_with_logits")
def _binary_of_logits(site: Site) -> str:
    return _reduced(site, f"optax.sigmoid_binary_cross_entropy({site.logit}, {_fixed(site.label)})")


@spells("nll_loss")
def _likelihood(site: Site) -> str:
    if any(each.ndim == site.input.ndim for each in site.label.tensors) or site.ignore_index.constant != -100:
        raise Unportable("its labels have no counterpart")
    losses = f"cross_entropy({site.input}, {site.label}, axis=1, reduction={{!r}})"
    if site.reduction.constant == "mean":  # Here ignored labels never count.
        return f"{losses.format('sum')} / jnp.maximum(({site.label} != -100).sum(), 1)"
    return losses.format(site.reduction.constant)


@spells("cross_entropy")
def _cross_entropy(site: Site) -> str:
    axis, smoothing = site.axis, site.label_smoothing
    logs = f"nnx.log_softmax({site.input}, axis={axis})"
    if not site.soft_label.constant and not any(smoothing.values):
        options = f"axis={axis}, ignore_index={site.ignore_index}, reduction={site.reduction}"
        return f"cross_entropy({logs}, {site.label}, {options})"
    shares, classes = _fixed(site.label), f"{site.input}.shape[{axis}]"
    if site.label.ndim < site.input.ndim:
        shares = f"nnx.one_hot({shares}, {classes}, axis={axis})"
    elif any(x.shape != y.shape for x, y in zip(site.input.tensors, site.label.tensors)):
        shares = f"nnx.one_hot({shares}.squeeze({axis}), {classes}, axis={axis})"
    if any(smoothing.values):
        shares = f"({shares} * (1 - {smoothing}) + {smoothing} / {classes})"
    keeps_axis = site.reduction.constant == "none" and site.input.ndim == getattr(site.results[0], "ndim", 0)
    return _reduced(site, f"-({shares} * {logs}).sum(axis={axis}, keepdims={keeps_axis})")
