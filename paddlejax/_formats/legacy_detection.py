"""The legacy ops of two-stage and older detectors, and of quantisation-aware training."""

from __future__ import annotations

from typing import Any

from paddlejax._formats.legacy_rows import Attr, LegacyOp, LodOf, Row, Slot

_QUANTISERS = """fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_abs_max
    fake_channel_wise_quantize_dequantize_abs_max fake_quantize_range_abs_max fake_quantize_moving_average_abs_max
    fake_quantize_dequantize_moving_average_abs_max"""
_DEQUANTISERS = "fake_dequantize_max_abs fake_channel_wise_dequantize_max_abs dequantize_abs_max dequantize_log"


def _pool(op: LegacyOp, name: str, lod: Any, **args: Any) -> Any:
    return op.emit(name, lod=None if args["boxes_num"] else lod, **args)


def _propose(op: LegacyOp, name: str, **args: Any) -> Any:
    results = op.emit(name, **args)
    op.lods[results[2]] = None
    return results


def _distribute(op: LegacyOp, name: str, lod: Any, **args: Any) -> Any:
    levels, counts, order = op.emit(name, lod=None if args["rois_num"] else lod, **args)
    op.lods |= dict.fromkeys([*counts, order])
    op.lods |= {rois: op.emit("_lod_of_counts", counts=each) for rois, each in zip(levels, counts)}
    return levels, counts, order


def _collect(op: LegacyOp, name: str, lod: Any, **args: Any) -> Any:
    if lod and not args["multi_level_rois_num"]:
        args["lod"] = tuple(op.lod_of("MultiLevelScores", level) for level in range(len(args["multi_level_scores"])))
    rois, counts = op.emit(name, **args)
    op.lods |= {rois: op.emit("_lod_of_counts", counts=counts), counts: None}
    return rois, counts


def _pooling(op: str, outputs: str = "Out") -> Row:
    return Row(op, outputs, adapt=_pool, boxes=Slot("ROIs"), boxes_num=Slot("RoisNum"), lod=LodOf("ROIs", True))


def _proposals(op: str) -> Row:
    limits: dict[str, Any] = {f"{when}_nms_top_n": Attr(f"{when}_nms_topN") for when in ("pre", "post")}
    return Row(op, "RpnRois RpnRoiProbs RpnRoisNum", adapt=_propose, **limits)


DETECTION_OPS: dict[str, Row] = {
    "anchor_generator": Row("anchor_generator", "Anchors Variances"),
    "density_prior_box": Row("_density_prior_box", "Boxes Variances"),
    "box_clip": Row("box_clip", "Output", lod=LodOf("Input", optional=True)),
    "box_decoder_and_assign": Row("_box_decoder_and_assign", "DecodeBox OutputAssignBox"),
    "iou_similarity": Row("_iou_similarity"),
    "polygon_box_transform": Row("_polygon_box_transform", "Output"),
    "bipartite_match": Row(
        "bipartite_match", "ColToRowMatchIndices ColToRowMatchDist", lod=LodOf("DistMat", optional=True)
    ),
    "spp": Row("_spp"),
    "roi_align": _pooling("roi_align"),
    "roi_pool": _pooling("roi_pool", "Out Argmax"),
    "psroi_pool": _pooling("psroi_pool"),
    "deformable_conv_v1": Row("deformable_conv", "Output", x=Slot("Input"), mask=None),
    "deformable_conv": Row("deformable_conv", "Output", x=Slot("Input")),
    "generate_proposals": _proposals("legacy_generate_proposals"),
    "generate_proposals_v2": _proposals("generate_proposals"),
    "distribute_fpn_proposals": Row(
        "distribute_fpn_proposals",
        "MultiFpnRois MultiLevelRoIsNum RestoreIndex",
        adapt=_distribute,
        lod=LodOf("FpnRois", optional=True),
    ),
    "collect_fpn_proposals": Row(
        "collect_fpn_proposals",
        "FpnRois RoisNum",
        adapt=_collect,
        multi_level_rois_num=Slot("MultiLevelRoIsNum"),
        lod=LodOf("MultiLevelScores", optional=True),
        post_nms_topn=Attr("post_nms_topN"),
    ),
    "nms": Row("nms", "KeepBoxesIdxs", x=Slot("Boxes"), threshold=Attr("iou_threshold")),
    "locality_aware_nms": Row("_locality_aware_nms", bboxes=Slot("BBoxes")),
    "retinanet_detection_output": Row("_retinanet_detection_output", bboxes=Slot("BBoxes")),
    **{name: Row(name, "Out OutScale") for name in _QUANTISERS.split()},
    **{name: Row(name) for name in _DEQUANTISERS.split()},
    "moving_average_abs_max_scale": Row("moving_average_abs_max_scale", "Out OutScale"),
}
