"""The part of the table of legacy ops that holds mathematics, losses and random numbers."""

from __future__ import annotations

from paddlejax._formats import legacy_adapters as adapters
from paddlejax._formats.attributes import AttrType
from paddlejax._formats.legacy_rows import Attr, First, Row, Slot, SlotList

_UNCHANGED = """erfinv digamma lgamma logit conj real imag angle equal_all dot mv kron renorm logcumsumexp bincount
    cholesky eigvals matrix_power solve triangular_solve bernoulli poisson multinomial"""
_INPUT = Slot("Input")
_SHAPE = First(Slot("ShapeTensor"), SlotList("ShapeTensorList"), Attr("shape", type=AttrType.LONGS))
_TOLERANCES = {name: First(Slot(name.title()), Attr(name, type=AttrType.STRING)) for name in ("rtol", "atol")}

MATH_OPS: dict[str, Row] = {
    **{name: Row(name) for name in _UNCHANGED.split()},
    # Single elements. The newest ops spell their slots in small letters.
    **{name: Row(name, "out", x=Slot("x")) for name in ("i0", "i0e", "i1", "i1e", "polygamma")},
    **{f"elementwise_{name}": Row(name, ignore="axis") for name in ("fmax", "fmin", "heaviside")},
    "nextafter": Row("nextafter", "out", x=Slot("x"), y=Slot("y")),
    "round": Row("_round_half_away"),
    "atan2": Row("atan2", x=Slot("X1"), y=Slot("X2")),
    "complex": Row("complex", real=Slot("X"), imag=Slot("Y")),
    **{
        name: Row(name, adapt=adapters.tolerances, x=_INPUT, y=Slot("Other"), **_TOLERANCES)  # type: ignore[arg-type]
        for name in ("isclose", "allclose")
    },
    # Statistics
    "logsumexp": Row("logsumexp", axis=Attr("axis", (0,)), was_1d=True),
    "frobenius_norm": Row("frobenius_norm", axis=Attr("dim", (0,)), ignore="in_dtype out_dtype", was_1d=True),
    "cumprod": Row("cumprod", exclusive=None, reverse=None),
    **{name: Row(name, "out indices", x=Slot("x")) for name in ("cummax", "cummin")},
    "trace": Row("trace", x=_INPUT, was_1d=True),
    "mode": Row("mode", "Out Indices"),
    "histogram": Row(
        "histogram",
        input=Slot("X"),
        weight=None,
        density=None,
        min=Attr("min", type=AttrType.INT),
        max=Attr("max", type=AttrType.INT),
    ),
    "unique": Row("unique", "Out Indices Index Counts"),
    "unique_with_counts": Row("unique", "Out - Index Count"),
    "unique_consecutive": Row("unique_consecutive", "Out Index Counts"),
    "searchsorted": Row("searchsorted"),
    # Matrices
    "addmm": Row("addmm", beta=Attr("Beta"), alpha=Attr("Alpha")),
    "cross": Row("cross", axis=Attr("dim")),
    "einsum": Row("einsum", "Out InnerCache XShape", x=Slot("Operands")),
    "inverse": Row("inverse", "Output", x=_INPUT),
    "determinant": Row("det", x=_INPUT, was_1d=True),
    "slogdeterminant": Row("slogdet", x=_INPUT),
    **{name: Row(name, "Eigenvalues Eigenvectors") for name in ("eig", "eigh")},
    "eigvalsh": Row("eigvalsh", "Eigenvalues Eigenvectors", uplo=Attr("UPLO")),
    "svd": Row("svd", "U S VH"),
    "qr": Row("qr", "Q R"),
    "lu": Row("lu", "Out Pivots Infos", pivot=Attr("pivots")),
    "lu_unpack": Row("lu_unpack", "Pmat L U", y=Slot("Pivots")),
    "tril_triu": Row("triu", adapt=adapters.triangle, lower=Attr("lower", False)),
    "diagonal": Row("diagonal", x=_INPUT),
    "diag_v2": Row("diag"),
    "diag_embed": Row("diag_embed"),
    # Losses
    "softmax_with_cross_entropy": Row("cross_entropy_with_softmax", "Softmax Loss", input=Slot("Logits")),
    "nll_loss": Row("nll_loss", "Out Total_weight", input=Slot("X"), was_1d=True),
    "bce_loss": Row("bce_loss", input=Slot("X")),
    "sigmoid_cross_entropy_with_logits": Row(
        "sigmoid_cross_entropy_with_logits", adapt=adapters.weigh_log_term, pos_weight=Slot("pos_weight")
    ),
    "huber_loss": Row("huber_loss", "Out Residual", input=Slot("X"), label=Slot("Y")),
    "kldiv_loss": Row("kldiv_loss", "Loss", label=Slot("Target"), log_target=None, was_1d=True),
    "warpctc": Row("warpctc", "Loss WarpCTCGrad", labels_length=Slot("LabelLength")),
    # Random numbers
    "uniform_random": Row(
        "uniform",
        adapt=adapters.without_diagonal,
        shape=_SHAPE,
        dtype=Attr("dtype", 5),
        diag_num=Attr("diag_num", 0),
        diag_step=Attr("diag_step", 0),
        diag_val=Attr("diag_val", 1.0),
    ),
    "gaussian_random": Row("gaussian", shape=_SHAPE, dtype=Attr("dtype", 5)),
    "randint": Row("randint", shape=_SHAPE, dtype=Attr("dtype", 3), ignore="seed"),
    "randperm": Row("randperm", dtype=Attr("dtype", 3), ignore="seed"),
}
