"""What is left to choose when a trace is compiled for a CPU: each convolution's spelling, and the compiler's options.

The rules here are a first guess, which `tuning.py` may overrule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import lax

from paddlejax._core import processor
from paddlejax._engine.jax_compat import OLDER_EMITTERS
from paddlejax._engine.jaxprs import Equation, FlatJaxpr
from paddlejax._engine.xla import cpu_convolution, cpu_rewrites, narrow, winograd

# XLA's library kernels for convolutions win with AVX-512 and lose without it. Those for reductions give wrong answers:
# they skip narrowing casts, and a maximum loses NaN.
_CONVOLUTIONS, _PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
_EMITTERS = "older emitters"
_HAS_AVX512 = "avx512f" in processor.features()
COMPILER_OPTIONS: dict[str, object] = {"xla_cpu_prefer_vector_width": 512} if _HAS_AVX512 else {}
SWITCHES = (_PRODUCTS, _CONVOLUTIONS, *[_EMITTERS] * bool(OLDER_EMITTERS))
# Past this, tiles are out of the cache before they are multiplied. JAX 0.10 mixes them more slowly.
_MOST_TILED = 1 << (20 if OLDER_EMITTERS else 22)
_ONES = 1, 1


class Spelling(NamedTuple):
    """Of a convolution. With `prepare`, it reads its constant filter in another form, made once on the host."""

    apply: Callable[..., jax.Array]
    prepare: Callable[[np.ndarray], np.ndarray] | None = None
    spreads_nan: bool = False  # To outputs that don't depend on it.

    def convolve(self, x: jax.Array, w: jax.Array, prepared: jax.Array, params: Mapping[str, object]) -> jax.Array:
        fast = partial(self.apply, x, prepared, **params)
        if not self.spreads_nan:
            return fast()
        is_finite = lax.is_finite(cpu_convolution.column_sums(x.reshape(1, -1, x.shape[-1]))).all()
        return lax.cond(is_finite, fast, partial(SPELLINGS["native"].apply, x, w, **params))


SPELLINGS = {
    "native": Spelling(lambda x, w, **params: lax.conv_general_dilated_p.bind(x, w, **params)),
    "slices": Spelling(cpu_convolution.by_slices),
    "patches": Spelling(cpu_convolution.by_patches),
    "blocks": Spelling(cpu_convolution.by_blocks, spreads_nan=True),
    "rows": Spelling(narrow.by_rows, lambda w: w.transpose(1, 2, 0, 3)),
    **{
        f"winograd {n}": Spelling(partial(winograd.convolve, n), partial(winograd.mixed_filter, n), spreads_nan=True)
        for n in (2, 4)
    },
}


class Convolution(NamedTuple):
    """One with a constant filter. All that are equal get the same spelling."""

    input: jax.core.ShapedArray
    filter: jax.core.ShapedArray
    output: jax.core.ShapedArray
    params: tuple[tuple[str, object], ...]

    @classmethod
    def of(cls, flat: FlatJaxpr, equation: Equation) -> Convolution:
        x, w, y = (flat.types[slot] for slot in (*equation.operands, *equation.results))
        return cls(x, w, y, tuple(equation.params.items()))

    def candidates(self) -> list[str]:
        """The spellings that could win. A 1x1 filter is always one product."""
        p, (*window, inputs, outputs) = cast(cpu_convolution.Params, dict(self.params)), self.filter.shape
        settings = p["dimension_numbers"], p["lhs_dilation"], p["batch_group_count"], self.filter.dtype
        if settings != (cpu_convolution.LAST, _ONES, 1, np.float32) or np.min(p["padding"]) < 0:
            return []
        taps, groups = math.prod(window), p["feature_group_count"]
        if not (1 < taps <= cpu_convolution.MAX_TAPS and self.output.size):
            return []
        geometry = tuple(window), p["window_strides"], p["rhs_dilation"]
        has_tiles = groups == 1 and inputs >= 8 and geometry == ((3, 3), _ONES, _ONES)
        suits = {
            "native": True,
            "slices": taps * inputs <= cpu_convolution.MAX_TAPS if groups == 1 else inputs == 1,
            "patches": inputs > 1
            and self.output.size // outputs * taps * inputs * groups <= cpu_convolution.MOST_PATCHES,
            "blocks": inputs > 1 and 1 < groups <= cpu_convolution.MOST_BLOCKS,
            "winograd 2": has_tiles,
            "winograd 4": has_tiles,
        }
        return [name for name, does in suits.items() if does]

    def by_rule(self) -> str | None:
        """None leaves it to the rewrites that serve any convolution."""
        if narrow.suits_rows(self.output.shape, self.filter, **dict(self.params)):  # type: ignore[arg-type]
            return "rows"
        if "blocks" in self.candidates():
            return "blocks"
        if "winograd 2" not in self.candidates() or self.input.size >= _MOST_TILED:
            return None
        pixels, (inputs, outputs) = math.prod(self.output.shape[:3]), self.filter.shape[2:]
        if inputs < 32 or outputs < 64:
            return None
        if pixels >= 512 and min(self.output.shape[1:3]) >= 12:
            return "winograd 4"
        return "winograd 2" if pixels > cpu_convolution.FEW_PIXELS else None


def convolutions(flat: FlatJaxpr, weights: int) -> dict[int, tuple[int, Convolution]]:
    """By its result, each whose filter is among so many first inputs, with the number of that."""
    numbers = {slot: number for number, slot in enumerate(flat.inputs[:weights])}
    return {
        each.results[0]: (numbers[each.operands[1]], Convolution.of(flat, each))
        for each in flat.equations
        if each.primitive.name == "conv_general_dilated" and each.operands[1] in numbers
    }


class Choices(NamedTuple):
    """Where measuring has gone against the rules."""

    switched: frozenset[str] = frozenset()
    spellings: Mapping[Convolution, str] = MappingProxyType({})

    def spelling(self, convolution: Convolution) -> str | None:
        return self.spellings.get(convolution) or convolution.by_rule()

    def switched_on(self, flat: FlatJaxpr) -> frozenset[str]:
        is_narrow = narrow.has_fast_products(flat)  # Only XLA's library has those.
        rules = {
            _CONVOLUTIONS: is_narrow or (_HAS_AVX512 and (not OLDER_EMITTERS or _has_few_filters(flat))),
            _PRODUCTS: is_narrow or (_HAS_AVX512 and _has_large_weights(flat)),
            _EMITTERS: _is_long(flat),
        }
        return self.switched ^ {name for name, is_on in rules.items() if is_on}

    def options(self, flat: FlatJaxpr) -> dict[str, object]:
        """For the compiler."""
        chosen = self.switched_on(flat)
        return {
            "xla_cpu_experimental_ynn_fusion_type": ",".join(sorted(chosen - {_EMITTERS})),
            **(OLDER_EMITTERS if _EMITTERS in chosen else {}),
            **COMPILER_OPTIONS,
        }


RULES = Choices()


def _has_large_weights(flat: FlatJaxpr) -> bool:
    """Whether its products are worth the library, which packs their weights faster but takes longer to start."""
    sizes = [flat.types[x.operands[1]].size for x in flat.equations if x.primitive.name in cpu_rewrites.PRODUCTS]
    return sum(sizes) > len(sizes) << 17


def _has_few_filters(flat: FlatJaxpr) -> bool:
    """Whether most work of its dense windows gives under 32 channels. In JAX 0.10, the library wins only there."""
    balance = 0
    for equation in (each for each in flat.equations if each.primitive.name == "conv_general_dilated"):
        convolution, p = Convolution.of(flat, equation), cast(cpu_convolution.Params, equation.params)
        outputs, inputs, *window = (convolution.filter.shape[axis] for axis in p["dimension_numbers"][1])
        if math.prod(window) > 1 and p["feature_group_count"] == p["batch_group_count"] == 1:
            balance += convolution.output.size * inputs * math.prod(window) * (1 if outputs < 32 else -1)
    return balance > 0


def _is_long(flat: FlatJaxpr) -> bool:
    """Whether XLA's older emitters are worth their slower loops and softmax.

    The newer ones take twice as long, and hold a megabyte for each fusion, which would be the process's peak.
    """
    has_loops = any(each.primitive.name in ("scan", "while") for each in flat.equations)
    return len(flat.equations) > (6000 if has_loops else 1200)
