"""The ops that `quantizable_op_type` may name, each with its input and output slots."""

from __future__ import annotations

from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax._formats.legacy_rows import Slot


def _slots(names: str) -> dict[str, list[list[str]]]:
    table = {}
    for name in names.split():
        row = LEGACY_OPS[name]
        sources = [row.sources.get(each.name) for each in row.op.operands]
        table[name] = [[each.name for each in sources if isinstance(each, Slot)], row.outputs[:1]]
    return table


SUPPORT_WEIGHT_QUANTIZATION_OP_DICT = _slots("conv2d depthwise_conv2d conv2d_transpose mul matmul matmul_v2")
SUPPORT_ACT_QUANTIZATION_OP_DICT = _slots(
    """mul matmul matmul_v2 pool2d elementwise_add elementwise_sub elementwise_mul concat softmax relu relu6 leaky_relu
    tanh swish sigmoid hard_swish hard_sigmoid gelu"""
)
SUPPORT_QUANTIZATION_OP_DICT = SUPPORT_WEIGHT_QUANTIZATION_OP_DICT | SUPPORT_ACT_QUANTIZATION_OP_DICT
