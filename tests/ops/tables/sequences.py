"""Ops on sequences, and their decoding."""

import numpy as np
from op_notation import Legacy, Pir, Sequences, f32, i32, i64, positive, real, whole

LOD = [[0, 2, 2, 6]]
BEAMS = [[0, 2, 4, 5], [0, 1, 2, 3, 4, 5]]


def expit(x):
    return 1 / (1 + np.exp(-x))


def rows(width, lod=LOD):
    return Sequences(real(lod[-1][-1], width), lod)


def tokens(high, lod=LOD):
    return Sequences(whole(lod[-1][-1], 1, low=0, high=high), lod)


def array_of(x):
    return Legacy("write_to_array", "Out[]", X=x, I=i64(0))


def beam_step(**arguments):
    return Legacy("beam_search", "selected_ids selected_scores", pre_ids=Sequences(i64([1], [0], [2], [3], [0]), BEAMS),
                  pre_scores=Sequences(positive(5, 1), BEAMS), scores=Sequences(positive(5, 3), BEAMS), level=0,
                  beam_size=2, end_id=0, **arguments)  # fmt: skip


def lstm_unit(x, memory):
    admit, keep, emit, candidate = np.split(x, 4, 1)
    return expit(emit) * np.tanh(expit(keep + 0.5) * memory + expit(admit) * np.tanh(candidate))


def lstmp(x, weight, projection, bias):
    """The last state of the one sequence."""
    hidden, memory = np.zeros(2, "float32"), 0
    for row in x.array:
        candidate, admit, keep, emit = np.split(row + bias[0] + hidden @ weight, 4)
        memory = np.clip(expit(keep) * memory + expit(admit) * np.tanh(candidate), -0.5, 0.5)
        hidden = np.tanh(expit(emit) * np.tanh(memory) @ projection).clip(-0.3, 0.3)
    return hidden[None]


# fmt: off
CASES = [
    Legacy("add_position_encoding", X=real(2, 3, 6), alpha=0.5, beta=2.0),
    Legacy("add_position_encoding", X=rows(2)),
    Legacy("im2sequence", X=real(2, 2, 3, 4), kernels=[2, 3], strides=[2, 1], paddings=[1, 0, 0, 2]),
    Legacy("lod_reset", X=real(4, 1), target_lod=[0, 1, 4]),
    Legacy("lod_reset", X=rows(1), Y=i32(0, 5, 6)),
    Legacy("lod_reset", X=real(5, 1), Y=rows(1, BEAMS)),
    Legacy("lod_reset", X=rows(1, [[0, 1, 2]]), target_lod=[0, 1, 2], append=True),
    Legacy("row_conv", X=rows(2, [[0, 2, 6]]), Filter=real(3, 2)),
    Legacy("row_conv", X=real(2, 3, 2), Filter=real(2, 2)),
    Legacy("sequence_concat", X=[rows(2), rows(2, [[0, 1, 3, 3]]), rows(2)]),
    Legacy("sequence_conv", X=rows(2), Filter=real(4, 3), contextLength=2, contextStart=1),
    Legacy("sequence_conv", X=rows(2, [[0, 1, 5]]), PaddingData=real(4, 2), Filter=real(10, 3), contextLength=5,
           contextStart=-2, paddingTrainable=True),
    Legacy("sequence_enumerate", X=tokens(9), win_size=3, pad_value=-1),
    Legacy("sequence_erase", X=tokens(4, [[0, 1, 3], [0, 2, 5, 9]]), tokens=[0, 3]),
    Legacy("sequence_expand", X=real(3, 2), Y=rows(1)),
    Legacy("sequence_expand", X=rows(2, [[0, 1, 3, 4]]), Y=rows(1, BEAMS), ref_level=0),
    Legacy("sequence_expand_as", X=real(3, 2), Y=rows(1)),
    Legacy("sequence_mask", "Y", X=i64([1, 3], [0, 2]), out_dtype=5),
    Legacy("sequence_mask", "Y", X=i32(1, 3), maxlen=2, out_dtype=3),
    Legacy("sequence_mask", "Y", X=i64(1, 3), MaxLenTensor=i32(4), out_dtype=2),
    Legacy("sequence_pad", "Out Length", X=rows(2), PadValue=f32(7, 8)),
    Legacy("sequence_pad", X=rows(2), PadValue=f32(7), padded_length=5),
    Legacy("sequence_reshape", X=rows(2), new_dim=4),
    Legacy("sequence_reverse", "Y", X=rows(2)),
    Legacy("sequence_scatter", X=real(3, 3), Ids=tokens(3), Updates=rows(1)),
    Legacy("sequence_slice", X=rows(2, [[0, 3, 7]]), Offset=i64([1], [0]), Length=i64([2], [3])),
    Legacy("sequence_softmax", X=rows(1)),
    Legacy("sequence_unpad", X=real(2, 3), Length=i64(1, 3)),
    Legacy("read_from_array", X=array_of(rows(2, BEAMS)), I=i64(0)),
    # Recurrent layers
    Legacy("fusion_gru", "Hidden", X=rows(2, [[0, 2, 5]]), H0=real(2, 3), WeightX=real(2, 9), WeightH=real(3, 9),
           is_reverse=True),
    Legacy("fusion_lstm", "Hidden Cell", X=rows(2, [[0, 2, 5]]), WeightX=real(2, 8), WeightH=real(2, 8),
           Bias=real(1, 14), H0=real(2, 2), C0=real(2, 2)),
    Legacy("gru_unit", "Gate ResetHiddenPrev Hidden", Input=real(2, 6), HiddenPrev=real(2, 2), Weight=real(2, 6),
           Bias=real(1, 6), activation=3, origin_mode=True),
    Legacy("lstm_unit", "H", X=real(2, 8), C_prev=real(2, 2), forget_bias=0.5).equals(lstm_unit),
    Legacy("sequence_pool", pooltype="LAST", X=Legacy(
        "lstmp", "Projection", Input=rows(12, [[0, 4]]), Weight=real(2, 12), ProjWeight=real(3, 2), Bias=real(1, 12),
        use_peepholes=False, cell_clip=0.5, proj_clip=0.3)).equals(lstmp),
    # Decoding
    beam_step(ids=Sequences(whole(5, 3, low=0), BEAMS)),
    beam_step(is_accumulated=False),
    Legacy("beam_search_decode", "SentenceIds SentenceScores", Ids=array_of(tokens(9, [[0, 1, 2], [0, 2, 4]])),
           Scores=array_of(rows(1, [[0, 1, 2], [0, 2, 4]])), beam_size=2, end_id=0),
    Legacy("ctc_align", "Output", Input=tokens(3, [[0, 5, 5, 12]])),
    Legacy("ctc_align", "Output", Input=tokens(1)),
    Legacy("ctc_align", "Output OutputLength", Input=whole(2, 6, low=0, high=3), InputLength=i64([6], [4]), blank=1,
           merge_repeated=False, padding_value=-1),
    Legacy("edit_distance", "Out SequenceNum", Hyps=tokens(3), Refs=tokens(3, [[0, 5, 7, 10]]), normalized=True),
    Legacy("gather_tree", Ids=whole(4, 2, 3), Parents=whole(4, 2, 3, low=0, high=3)),
    Pir("edit_distance", i64([1, 2, 3], [4, 4, 0]), i64([2, 3], [1, 4]), i64(3, 2), i64(2, 0), False, keep=[1]),
    Pir("sequence_mask", i64(1, 3), 4, "dtype:bool"),
    Pir("add_position_encoding", real(1, 3, 4), 1.0, 2.0),
]
