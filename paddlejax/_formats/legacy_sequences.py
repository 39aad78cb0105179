"""The part of the table of legacy ops that holds sequences and their decoding."""

from __future__ import annotations

from typing import Any

from paddlejax._core.graph import Value
from paddlejax._formats.legacy_rows import Attr, First, LegacyOp, LodOf, LodsOf, Row, Slot

_X_LOD, _X_LOD_IF_ANY = LodOf("X"), LodOf("X", optional=True)


def _project_first(op: LegacyOp, name: str, input: Value, projection: Value, **args: Any) -> Any:
    return op.emit(name, input=op.emit("matmul_with_flatten", x=input, y=projection), **args)


def _fused_recurrence(op: str, outputs: str) -> Row:
    sources: dict[str, Any] = {"input": Slot("X"), "projection": Slot("WeightX"), "weight": Slot("WeightH")}
    return Row(op, outputs, "use_seq Scale_data Shift_data", _project_first, lod=_X_LOD, **sources)


SEQUENCE_ROWS: dict[str, Row] = {
    "add_position_encoding": Row("add_position_encoding", lod=_X_LOD_IF_ANY),
    "im2sequence": Row("im2sequence"),
    "lod_reset": Row("lod_reset", lod=_X_LOD_IF_ANY, y_lod=LodOf("Y", optional=True)),
    "row_conv": Row("row_conv", lod=_X_LOD_IF_ANY),
    "sequence_concat": Row("_sequence_concat", lod=LodsOf("X")),
    "sequence_conv": Row(
        "sequence_conv",
        lod=_X_LOD,
        context_length=Attr("contextLength"),
        padding_trainable=Attr("paddingTrainable"),
        context_start=Attr("contextStart"),
        context_stride=Attr("contextStride"),
    ),
    "sequence_enumerate": Row("_sequence_enumerate", lod=_X_LOD, ignore="@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"),
    **{f"sequence_{name}": Row(f"_sequence_{name}", lod=_X_LOD) for name in ("erase", "reshape", "slice")},
    "sequence_expand": Row("sequence_expand", lod=_X_LOD_IF_ANY, y_lod=LodOf("Y")),
    "sequence_expand_as": Row("_sequence_expand_as", y_lod=LodOf("Y")),
    "sequence_mask": Row("sequence_mask", "Y", max_len=First(Slot("MaxLenTensor"), Attr("maxlen"))),
    "sequence_pad": Row("_sequence_pad", "Out Length", lod=_X_LOD),
    "sequence_reverse": Row("_sequence_reverse", "Y", lod=_X_LOD),
    "sequence_scatter": Row("_sequence_scatter", ids_lod=LodOf("Ids")),
    "sequence_softmax": Row("sequence_softmax", lod=_X_LOD),
    "sequence_unpad": Row("_sequence_unpad"),
    # Recurrent layers
    "fusion_gru": _fused_recurrence("gru", "- - - Hidden"),
    "fusion_lstm": _fused_recurrence("lstm", "Hidden Cell"),
    "gru_unit": Row("gru_unit", "Gate ResetHiddenPrev Hidden"),
    "lstm_unit": Row("_lstm_unit", "C H", c_prev=Slot("C_prev")),
    "lstmp": Row("_lstmp", "Projection Cell", lod=LodOf("Input")),
    # Decoding
    "beam_search": Row(
        "beam_search",
        "selected_ids selected_scores parent_idx",
        scores_lod=LodOf("scores"),
        **{name: Slot(name) for name in ("pre_ids", "pre_scores", "ids", "scores")},  # type: ignore[arg-type]
    ),
    "beam_search_decode": Row("_beam_search_decode", "SentenceIds SentenceScores", lod=LodOf("Ids")),
    "ctc_align": Row("ctc_align", "Output OutputLength", lod=LodOf("Input", optional=True)),
    "edit_distance": Row(
        "edit_distance",
        "SequenceNum Out",
        hypslength=Slot("HypsLength"),
        refslength=Slot("RefsLength"),
        lod=LodOf("Hyps", optional=True),
        refs_lod=LodOf("Refs", optional=True),
    ),
    "gather_tree": Row("gather_tree"),
}
