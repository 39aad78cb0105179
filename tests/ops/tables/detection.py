"""Two-stage and older detectors, and quantisation-aware training."""

import numpy as np
from op_notation import Legacy, Pir, Sequences, boxes, f32, i32, positive, real, whole

SPREAD = [0.1, 0.1, 0.2, 0.2]
# Beyond the image, flat, plain, tiny, and wider than a tile.
ODD = f32([-9, -7, 12, 50], [3, 3, 3, 3], [2, 1, 9, 8], [4.2, 5.1, 4.9, 5.6], [0, 0, 42, 21], [60, 60, 70, 70])
QUADS = f32(
    [0, 0, 4, 0, 4, 2, 0, 2], [0, 0.2, 4, 0, 4.2, 2, 0, 2], [9, 9, 12, 8, 13, 11, 9, 12], [1, 0, 5, 1, 4, 3, 0, 2]
)
TIES = f32(-9, -2.5, 0.5, 1.5, 7)
KEEP = {"score_threshold": 0.2, "nms_top_k": 6, "keep_top_k": 5, "nms_threshold": 0.3}


def pool(op, channels=2, outputs="Out", **more):
    more = {"ROIs": ODD, "RoisNum": i32(2, 0, 4), "pooled_height": 3, "pooled_width": 2, "spatial_scale": 0.5} | more
    return Legacy(op, outputs, X=real(3, channels, 11, 19), **{k: v for k, v in more.items() if v is not None})


def propose(op, outputs="RpnRois RpnRoiProbs RpnRoisNum", **more):
    more = {"pre_nms_topN": 9, "post_nms_topN": 4, "nms_thresh": 0.6, "min_size": 3.0, "eta": 0.9} | more
    inputs = {"Scores": positive(2, 2, 2, 3), "BboxDeltas": real(2, 8, 2, 3) / 2, "Anchors": boxes(2, 3, 2, scale=24)}
    return Legacy(op, outputs, **inputs, Variances=positive(2, 3, 2, 4), **more)


def distribute(outputs, **inputs):
    return Legacy(
        "distribute_fpn_proposals", outputs, min_level=2, max_level=4, refer_level=3, refer_scale=20, **inputs
    )


def by_image(array):
    return Sequences(array, [[0, 1, len(array)]])


# fmt: off
CASES = [
    Legacy("anchor_generator", "Anchors Variances", Input=real(1, 1, 2, 3), anchor_sizes=[8.0, 20.0],
           aspect_ratios=[0.5, 1.5], variances=SPREAD, stride=[4.0, 6.0], offset=0.3),
    *[Legacy("density_prior_box", "Boxes Variances", Input=real(1, 1, 2, 3), Image=real(1, 1, 15, 20), variances=SPREAD,
             densities=[3, 1], fixed_sizes=[4.5, 9.0], fixed_ratios=[0.5, 2.0], **more)
      for more in ({}, {"flatten_to_2d": True, "clip": False, "step_w": 11.0, "step_h": 8.0})],
    Legacy("box_clip", "Output", Input=by_image(boxes(3, 2, scale=40) - 5), ImInfo=f32([20, 30, 1], [41, 36, 2])),
    Legacy("box_decoder_and_assign", "DecodeBox OutputAssignBox", PriorBox=boxes(3, scale=9), PriorBoxVar=positive(4),
           TargetBox=real(3, 12), BoxScore=positive(3, 3), box_clip=0.5),
    Legacy("iou_similarity", X=by_image(boxes(3)), Y=boxes(2)),
    Legacy("polygon_box_transform", "Output", Input=real(2, 4, 2, 3)),
    Legacy("bipartite_match", "ColToRowMatchIndices ColToRowMatchDist", DistMat=positive(3, 5)),
    Legacy("bipartite_match", "ColToRowMatchIndices ColToRowMatchDist", DistMat=by_image(positive(3, 5)),
           match_type="per_prediction"),
    *[Legacy("spp", X=real(2, 2, 7, 10), pyramid_height=3, pooling_type=kind) for kind in ("max", "avg")],
    *[pool("roi_align", aligned=aligned, sampling_ratio=2) for aligned in (False, True)],
    pool("roi_align", ROIs=ODD + f32(0, 0, 1, 1), aligned=True),  # Paddle gives NaN for a flat box here.
    pool("roi_align", ROIs=Sequences(ODD, [[0, 1, 4, 6]]), RoisNum=None),
    pool("roi_pool", outputs="Out Argmax"),
    pool("psroi_pool", 12, ROIs=Sequences(ODD, [[0, 1, 4, 6]]), RoisNum=None, output_channels=2),
    Legacy("deformable_conv", "Output", Input=real(2, 4, 5, 6), Offset=real(2, 24, 3, 2), Mask=positive(2, 12, 3, 2),
           Filter=real(6, 2, 3, 2), strides=[2, 3], paddings=[1, 0], dilations=[1, 2], groups=2, deformable_groups=2,
           im2col_step=1),
    Legacy("deformable_conv_v1", "Output", Input=real(1, 2, 3, 3), Offset=real(1, 8, 2, 2), Filter=real(3, 2, 2, 2)),
    propose("generate_proposals", ImInfo=f32([20, 24, 1], [18, 22, 2])),
    *[propose("generate_proposals_v2", ImShape=f32([20, 24], [18, 22]), **more)
      for more in ({}, {"pixel_offset": False}, {"min_size": 99.0}, {"nms_thresh": 0.0, "pre_nms_topN": 0})],
    distribute("MultiFpnRois*3 MultiLevelRoIsNum*3 RestoreIndex", FpnRois=by_image(boxes(7, scale=60))),
    distribute("MultiFpnRois*3 MultiLevelRoIsNum*3 RestoreIndex", FpnRois=ODD, RoisNum=i32(2, 4), pixel_offset=False),
    Legacy("collect_fpn_proposals", "FpnRois", MultiLevelRois=[by_image(boxes(3)), by_image(boxes(4))],
           MultiLevelScores=[by_image(positive(3, 1)), by_image(positive(4, 1))], post_nms_topN=6),
    Legacy("collect_fpn_proposals", "FpnRois RoisNum", MultiLevelRois=[boxes(3), boxes(4)], post_nms_topN=5,
           MultiLevelScores=[positive(3, 1), positive(4, 1)], MultiLevelRoIsNum=[i32(2, 1), i32(2, 2)]),
    Legacy("nms", "KeepBoxesIdxs", Boxes=np.concatenate([boxes(8), ODD, ODD]), iou_threshold=0.4),
    Legacy("multiclass_nms", BBoxes=QUADS[None], Scores=positive(1, 3, 4), **KEEP),
    Legacy("locality_aware_nms", BBoxes=QUADS[None], Scores=positive(1, 1, 4), **KEEP),
    Legacy("locality_aware_nms", BBoxes=boxes(2, 7), Scores=positive(2, 1, 7), **KEEP),
    Legacy("retinanet_detection_output", BBoxes=[real(2, 5, 4) / 4, real(2, 2, 4) / 4], nms_eta=1.0, **KEEP,
           Scores=[positive(2, 5, 3), positive(2, 2, 3)], Anchors=[boxes(5, scale=20), boxes(2, scale=30)],
           ImInfo=f32([20, 20, 1], [31, 24, 2])),
    *[Legacy(f"fake_{kind}_abs_max", "Out OutScale", X=TIES[1:], bit_length=4, round_type=how)
      for kind in ("quantize", "quantize_dequantize") for how in (0, 1)],
    *[Legacy(f"fake_channel_wise_{kind}_abs_max", "Out OutScale", X=real(2, 3, 2), quant_axis=axis)
      for kind in ("quantize", "quantize_dequantize") for axis in (0, 1)],
    *[Legacy(f"fake_quantize_{kind}_abs_max", X=TIES, InScale=f32(7), bit_length=4, is_test=True)
      for kind in ("range", "moving_average", "dequantize_moving_average")],
    Legacy("moving_average_abs_max_scale", X=real(3), is_test=True),
    Legacy("fake_dequantize_max_abs", X=real(3), Scale=f32(2), max_range=127.0),
    Legacy("dequantize_abs_max", X=whole(3, dtype="int8"), Scale=f32(2), max_range=127.0),
    Legacy("dequantize_log", X=whole(9, low=-128, high=128, dtype="int8"), Dict=positive(128)),
    Legacy("fake_channel_wise_dequantize_max_abs", X=real(2, 3), Scales=[positive(2)]),
    Legacy("fake_channel_wise_dequantize_max_abs", X=real(2, 2, 3), Scales=[positive(3), f32(90)], quant_bits=[4, 3],
           x_num_col_dims=2),
    Pir("psroi_pool", real(2, 8, 6, 7), boxes(3, scale=12), i32(1, 2), 2, 2, 2, 0.5),
    Pir("fake_quantize_dequantize_abs_max", real(5), 4, 0),
]
# fmt: on
