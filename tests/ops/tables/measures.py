"""Signals, graphs, grids, solvers and the rarer norms and losses."""

import numpy as np
from op_notation import Legacy, Pir, f32, flags, i32, i64, positive, real, whole

SOURCES, TARGETS = i32(0, 1, 2, 0), i32(1, 2, 1, 1)
GAPS = f32([3, np.nan, 1, 2], [4, 0, 9, 5])
FLAT = f32([1, 2, 3], [2, 4, 6], [0, 1, 0])
STATISTICS = dict(BatchSize=f32(5, 6, 7, 8), BatchSum=f32(1, -2, 3, 0), BatchSquareSum=f32(2, 3, 4, 9))


def pairs(*shape):
    return Legacy("as_complex", X=real(*shape, 2))


def parts(case):
    return Legacy("as_real", X=case)


def rounded(x):
    return np.asarray(x, "float32")


def spectrum(op, transform, x, **attributes):
    """The recorder declares each result as float32, so NumPy gives the answers of complex ops."""

    def formula(x):
        y = transform(x[..., 0] + 1j * x[..., 1] if op != "fft_r2c" else x)
        return rounded(y if op == "fft_c2r" else np.stack([y.real, y.imag], -1))

    case = Legacy(op, X=x, **attributes)
    return (case if op == "fft_c2r" else parts(case)).equals(formula)


def short_time(x, window):
    y = np.fft.rfft(np.stack([x[:, :4], x[:, 3:7]], -1) * window[:, None], axis=1, norm="ortho")
    return rounded(np.stack([y.real, y.imag], -1))


# fmt: off
CASES = [
    spectrum("fft_c2c", np.fft.ifftn, pairs(2, 3, 2, 2), axes=[0, 1, 2, 3], normalization="backward", forward=False),
    spectrum("fft_r2c", lambda x: np.fft.rfftn(x, norm="ortho"), real(3, 5), axes=[0, 1], normalization="ortho",
             forward=True, onesided=True),
    spectrum("fft_r2c", np.fft.ihfft, real(2, 6), axes=[1], normalization="backward", forward=False, onesided=True),
    spectrum("fft_c2r", np.fft.hfft, pairs(2, 4), axes=[1], normalization="backward", forward=True),
    spectrum("fft_c2r", lambda x: np.fft.irfft2(x, (3, 5)), pairs(3, 3), axes=[0, 1], normalization="backward",
             forward=False, last_dim_size=5),
    parts(Legacy("stft", X=real(2, 8), Window=positive(4), n_fft=4, hop_length=3, normalized=True, onesided=True))
    .equals(short_time),
    *[Legacy("frame", X=real(7, 6), frame_length=3, hop_length=2, axis=axis) for axis in (0, -1)],
    *[Legacy("overlap_add", X=real(2, 4, 3), hop_length=2, axis=axis) for axis in (0, -1)],
    *[Legacy("segment_pool", X=real(4, 2), SegmentIds=i32(0, 0, 2, 2), pooltype=how) for how in ("MEAN", "MIN")],
    *[Legacy("graph_send_recv", X=real(3, 2), Src_index=SOURCES, Dst_index=TARGETS, reduce_op=how)
      for how in ("SUM", "MAX")],
    Legacy("graph_send_ue_recv", X=real(3, 2), Y=real(4, 3, 1), Src_index=SOURCES, Dst_index=TARGETS, message_op="MUL",
           reduce_op="MEAN", out_size=[4]),
    Legacy("graph_send_uv", "out", x=real(3, 2), y=real(3, 1), src_index=SOURCES, dst_index=TARGETS),
    Legacy("linspace", Start=f32(-1.5), Stop=f32(7.5), Num=i32(6), dtype=2),
    Legacy("linspace", Start=f32(-1), Stop=f32(2), Num=i32(1), dtype=5),
    Legacy("logspace", Start=f32(0), Stop=f32(3), Num=i32(5), Base=f32(2), dtype=5),
    Legacy("meshgrid", "Out*2", X=[real(2), real(3)]),
    Legacy("tril_indices", "out", rows=3, cols=4, offset=-1),
    Legacy("triu_indices", "out", row=3, col=2, offset=1, dtype=2),
    Legacy("empty", shape=[2, 3], dtype=5).equals(lambda: np.zeros((2, 3), "float32")),
    Legacy("is_empty", X=real(2)),
    Legacy("fill_any", X=whole(2), value=2.5),
    Legacy("fill", value=[1.0, 2.0], shape=[2, 1], dtype=3).equals(lambda: i64([1], [2])),
    Legacy("fill_diagonal", X=real(7, 3), value=9.0, offset=-1, wrap=True),
    Legacy("fill_diagonal", X=real(2, 2, 2), value=9.0, wrap=True),
    Legacy("fill_diagonal_tensor", X=real(3, 2, 4), Y=real(2, 3), offset=-1, dim1=2, dim2=0),
    Legacy("crop_tensor", X=real(4, 5), shape=[2, -1], offsets=[1, 2]),
    Legacy("crop_tensor", X=real(4, 5), ShapeTensor=[i32(2), i32(3)], shape=[-1, -1], Offsets=i32(1, 1)),
    Legacy("crop", X=real(4, 5), Y=real(3, 2), offsets=[1, 2]),
    Legacy("partial_concat", X=[real(2, 4), real(2, 4)], start_index=-3, length=2),
    Legacy("partial_sum", X=[real(2, 4), real(2, 4)], start_index=1),
    Legacy("multiplex", X=[real(3, 2), real(3, 2)], Ids=i32([1], [0], [1])),
    Legacy("shard_index", X=whole(6, 1, low=0), index_num=10, nshards=3, shard_id=1),
    Legacy("unbind", "Out*2", X=real(3, 2), axis=-1),
    Legacy("reverse", X=real(2, 3), axis=[-1]),
    Legacy("shuffle_channel", X=real(1, 6, 1, 2), group=2),
    Legacy("reduce_amax", X=real(2, 3), dim=[1], keep_dim=True),
    Legacy("reduce_amin", X=real(2, 3), dim=[0, 1], reduce_all=True),
    Legacy("kthvalue", "Out Indices", X=real(2, 4, 2), k=2, axis=1),
    Legacy("nanmedian", X=GAPS, axis=[1], keepdim=False),
    *[Legacy("dist", X=real(2, 3), Y=real(3), p=p) for p in (0.0, 1.5, -np.inf)],
    Legacy("l1_norm", X=real(2, 3)),
    Legacy("squared_l2_norm", X=real(2, 3)),
    Legacy("isinf", X=GAPS),
    Legacy("isnan", X=GAPS),
    Legacy("isfinite", X=GAPS).equals(lambda x: np.array([False])),
    Legacy("norm", "Out Norm", X=real(2, 3), axis=-1, epsilon=0.1),
    *[Legacy("clip_by_norm", X=real(2, 3), max_norm=limit) for limit in (1.0, 50.0)],
    Legacy("data_norm", "Y Means Scales", X=real(2, 4), **STATISTICS),
    Legacy("data_norm", "Y", X=f32([0, 1, 2, 3], [1, 2, 0, 4]), **STATISTICS, slot_dim=2),
    Legacy("data_norm", "Y", X=f32([0, 1, 2, 3], [1, 2, 0, 4]), **STATISTICS, slot_dim=2, scale_w=real(4), bias=real(4),
           enable_scale_and_shift=True),
    Legacy("spectral_norm", Weight=real(3, 2, 2), U=real(2), V=real(6), dim=1, power_iters=2),
    Legacy("multi_dot", X=[real(3), real(3, 2), real(2, 4)]),
    Legacy("cholesky_solve", X=real(2, 2, 1), Y=f32([2, 1], [9, 3]), upper=True),
    Legacy("matrix_rank", X=FLAT),
    Legacy("matrix_rank", X=np.stack([FLAT, FLAT]), TolTensor=f32(0.01, 2), use_default_tol=False),
    Legacy("lstsq", "Solution Residuals Rank SingularValues", X=real(2, 4, 2), Y=real(2, 4, 1), driver="gelsd",
           rcond=1e-6),
    Legacy("fsp", X=real(2, 3, 2, 2), Y=real(2, 1, 2, 2)),
    Legacy("minus", X=real(3), Y=real(3)),
    Legacy("soft_relu", X=real(5), threshold=1.0),
    Legacy("stanh", X=real(3)),
    Legacy("lerp", X=real(2, 3), Y=real(3), Weight=positive(2, 1)),
    Legacy("rrelu", X=real(5), is_test=True),
    Legacy("cross_entropy", "Y", X=positive(3, 4), Label=i64([0], [1], [3]), ignore_index=1),
    Legacy("cross_entropy", "Y", X=positive(2, 4), Label=positive(2, 4), soft_label=True),
    Legacy("cross_entropy2", "Y", X=positive(2, 2, 3), Label=i64([[0], [1]], [[2], [0]])),
    Legacy("cross_entropy2", "Y", X=positive(2, 3), Label=i64(0, 2)),
    Legacy("label_smooth", X=positive(2, 3), epsilon=0.2),
    Legacy("log_loss", "Loss", Predicted=positive(3, 1), Labels=f32([0], [1], [1]), epsilon=0.01),
    Legacy("hinge_loss", "Loss", Logits=real(3, 1), Labels=f32([0], [1], [1])),
    Legacy("rank_loss", Label=f32([0], [1]), Left=real(2, 1), Right=real(2, 1)),
    Legacy("bpr_loss", "Y", X=real(2, 4), Label=i64([3], [1])),
    Legacy("accuracy", "Accuracy Correct Total", Out=real(3, 2), Indices=i64([0, 1], [2, 1], [3, 0]),
           Label=i64([1], [0], [3])),
    *[Legacy("cvm", "Y", X=positive(2, 4), CVM=positive(2, 2), use_cvm=use) for use in (True, False)],
    Pir("masked_fill", real(2, 3), flags(3), f32(5)),
    Pir("empty_like", real(0, 3), "dtype:int32", "place"),
    Legacy("memcpy", X=real(2), dst_place_type=0).equals(lambda x: x),
    Pir("trunc_divide", f32(-7, 7), f32(2, 2)),
    Pir("range_v2", f32(1), f32(2), f32(0.25), "dtype:float32", "place"),
    Pir("mean_all", real(2, 3)),
    Pir("reduce_as", real(2, 3, 2), real(3, 1)),
    Pir("median", real(2, 4), [1], False, "avg"),
    Pir("median", GAPS, [1], True, "min"),
    Pir("nanmedian", GAPS, [1], False, "min"),
    Pir("slogdet_v2", real(2, 3, 3)),
    Pir("matrix_rank", FLAT, 0.0, True, False),
    Pir("matrix_rank_tol", np.stack([FLAT, FLAT]), f32(0.01, 2), False, False),
    Pir("lu_solve", real(2, 1), f32([2, 1], [0.5, 3]), i32(2, 2), "T"),
    Pir("matrix_rank_atol_rtol", FLAT, np.array(0.01, "float32"), np.array(0.5, "float32"), False),
    Pir("matrix_rank_atol_rtol", FLAT, np.array(0, "float32"), None, False),
    *[Pir("lp_pool2d", positive(1, 1, 4, 5), [3, 2], [2, 2], [1, 0], True, True, "NCHW", "lp", False, False, "EXPLICIT",
          p) for p in (3.0, np.inf)],
]
# fmt: on
