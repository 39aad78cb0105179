"""What the ops refuse, and with which kind of error."""

import numpy as np
import pytest
from op_notation import Legacy, Sequences, boxes, f32, i32, i64, positive, real
from op_programs import run
from tables.common import array_of, conv, norm, quantise, resize, rnn, rows, write

LIMITS = {"score_threshold": 0.1, "nms_top_k": 5, "keep_top_k": 5}

OUT_OF_RANGE = [
    (IndexError, Legacy("gather", X=real(3), Index=i64(0, 3))),
    (IndexError, Legacy("gather", X=real(3), Index=i64(-4))),
    (IndexError, Legacy("gather_nd", X=real(3, 2), Index=i64([2, 2]))),
    (IndexError, Legacy("slice", Input=real(3), axes=[0], starts=[3], ends=[4], decrease_axis=[0])),
    (IndexError, Legacy("slice", Input=real(3), axes=[0], StartsTensor=i32(-4), EndsTensor=i32(-3), decrease_axis=[0])),
    (IndexError, write((3, 2), [0], [3], [4], [1], decrease_axes=[0], ValueTensor=real(2))),
    (IndexError, Legacy("read_from_array", X=array_of(real(2)), I=i64(1))),
    (ValueError, Legacy("index_select", X=real(3), Index=i64(3))),
    (ValueError, Legacy("lookup_table_v2", Ids=i64(-1), W=real(4, 2))),
    (ValueError, Legacy("one_hot_v2", X=i64(3), depth=3)),
]

INVALID = [
    ("axis 2 is out of range", Legacy("softmax", X=real(2, 2), axis=2)),
    ("does not fit at axis", Legacy("elementwise_add", X=real(2, 3, 4), Y=real(3, 4), axis=2)),
    ("one dtype", Legacy("matmul_v2", X=real(2), Y=i64(1, 2))),
    ("one dtype", Legacy("concat", X=[real(2), i64(1)])),
    ("stacks of matrices", Legacy("bmm", X=real(1, 2, 2), Y=real(3, 2, 2))),
    ("do not add up", Legacy("split", "Out*2", X=real(4), sections=[1, 2])),
    ("num is 2", Legacy("unstack", "Y*2", X=real(3), num=2)),
    ("pair up", Legacy("roll", X=real(2, 2), shifts=[1], axis=[0, 1])),
    ("k must lie", Legacy("top_k_v2", X=real(3), k=4)),
    ("step must not be 0", Legacy("range", Start=f32(0), End=f32(1), Step=f32(0))),
    ("integer ids", Legacy("lookup_table_v2", Ids=real(2), W=real(4, 2))),
    ("expects 3 channels", conv("conv2d", (1, 2, 4, 4), (1, 3, 1, 1))),
    ("smaller than the filter", conv("conv2d", (1, 1, 2, 2), (1, 1, 3, 3))),
    ("output_size", conv("conv2d_transpose", (1, 1, 2, 2), (1, 1, 2, 2), strides=[2, 2], output_size=[6, 4])),
    ("smaller than the pooling", Legacy("pool2d", X=real(1, 1, 2, 2), ksize=[3, 3], pooling_type="max")),
    ("expected 3 channels", norm("batch_norm", "Y", (1, 2, 1, 1), 3, Mean=real(3), Variance=positive(3))),
    ("groups must divide", norm("group_norm", "Y", (1, 3, 1, 1), 3, groups=2)),
    ("positive sizes", resize("nearest_interp_v2", (1, 1, 2, 2))),
    ("does not take a tensor", resize("bilinear_interp_v2", (1, 2, 2), out_w=4)),
    ("do not suit output_shape", Legacy("affine_grid", "Output", Theta=real(1, 3, 3), output_shape=[1, 1, 2, 2])),
    ("unknown mode", Legacy("grid_sampler", "Output", X=real(1, 1, 2, 2), Grid=real(1, 1, 1, 2), mode="cubic")),
    ("divide by 2 squared", Legacy("pixel_shuffle", X=real(1, 6, 1, 1), upscale_factor=2)),
    ("a reflection", Legacy("pad3d", X=real(1, 1, 1, 1, 2), paddings=[2, 0, 0, 0, 0, 0], mode="reflect")),
    ("expected 6 channels", Legacy("yolo_box", "Boxes", X=real(1, 5, 2, 2), ImgSize=i32([8, 8]), anchors=[1, 1])),
    ("need rois_num", Legacy("multiclass_nms3", BBoxes=boxes(3, 2), Scores=real(3, 2), **LIMITS)),
    ("do not suit scores", Legacy("matrix_nms", BBoxes=boxes(1, 3), Scores=real(1, 2, 4), **LIMITS)),
    ("mode must be one of", rnn("ELMAN", 1)),
    ("has no LoD", Legacy("sequence_pool", X=real(3, 2))),
    ("has no LoD", Legacy("gru", "Hidden", Input=real(3, 6), Weight=real(2, 6))),
    ("has no LoD", Legacy("crf_decoding", "ViterbiPath", Emission=real(3, 2), Transition=real(4, 2))),
    ("pooltype must be", Legacy("sequence_pool", X=rows(2), pooltype="MEDIAN")),
    ("a row for each sequence", Legacy("gru", "Hidden", Input=rows(6), Weight=real(2, 6), H0=real(2, 2))),
    ("an activation must be", Legacy("gru", "Hidden", Input=rows(6), Weight=real(2, 6), activation="elu")),
    ("must rise from 0", Legacy("sequence_pool", X=Sequences(real(3, 2), [[0, 4]]))),
    (
        "exceeds the 2 steps",
        Legacy("viterbi_decode", "Path", Input=real(1, 2, 3), Transition=real(3, 3), Length=i64(3)),
    ),
    ("2 scales do not suit", quantise("dequantize_linear", real(3, 2), positive(2))),
]

UNSUPPORTED = [
    ("levels from -448", quantise("quantize_linear", real(1), f32(1), qmin=-448, qmax=448)),
    ("activation_type = tanh", Legacy("fc", Input=real(1, 2), W=real(2, 2), activation_type="tanh")),
    ("attribute fuse_relu", conv("conv2d", (1, 1, 1, 1), (1, 1, 1, 1), fuse_relu=True)),
]


@pytest.mark.parametrize("kind, case", OUT_OF_RANGE, ids=repr)
def test_index_out_of_range_is_never_clamped(kind, case, engine):
    with pytest.raises(kind, match=f"op {case.op}.*index"):
        run(case)


@pytest.mark.parametrize("message, case", INVALID, ids=repr)
def test_invalid_argument_names_the_op(message, case, engine):
    with pytest.raises(ValueError, match=message) as caught:
        run(case)
    assert str(caught.value).startswith("(InvalidArgument)")
    assert f"op {case.op}" in str(caught.value) or "LoD of input" in str(caught.value)


@pytest.mark.parametrize("message, case", UNSUPPORTED, ids=repr)
def test_unsupported_option_is_refused(message, case):
    with pytest.raises(NotImplementedError, match=message):
        run(case)


def test_empty_batch_of_sequences_pools_to_the_pad_value(engine):
    pooled = run(Legacy("sequence_pool", X=Sequences(real(0, 2), [[0, 0]]), pooltype="LAST", pad_value=3.0))
    np.testing.assert_array_equal(pooled, f32([3, 3]), strict=True)
