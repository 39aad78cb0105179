"""Gradient clipping under its old names."""

from __future__ import annotations

from typing import Any

from paddlejax import nn, static
from paddlejax.fluid._adapting import advice

__getattr__ = advice(__name__)

GradientClipByValue = ClipGradByValue = nn.ClipGradByValue
GradientClipByNorm = ClipGradByNorm = nn.ClipGradByNorm
GradientClipByGlobalNorm = ClipGradByGlobalNorm = nn.ClipGradByGlobalNorm


def set_gradient_clip(clip: Any, param_list: Any = None, program: Any = None) -> None:
    """Clip the gradients of these parameters, or of all so far, in a fluid optimizer that has no `grad_clip`."""
    block: Any = (program or static.default_main_program()).global_block()
    for parameter in block.all_parameters() if param_list is None else map(block.resolve, param_list):
        parameter.gradient_clip_attr = clip
