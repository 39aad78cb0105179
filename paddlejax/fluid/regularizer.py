"""Weight decay under its old names."""

from paddlejax import regularizer as modern
from paddlejax.fluid._adapting import renamed_class

L1Decay = L1DecayRegularizer = renamed_class("L1Decay", (modern.L1Decay,), "regularization_coeff>coeff=0.0")
L2Decay = L2DecayRegularizer = renamed_class("L2Decay", (modern.L2Decay,), "regularization_coeff>coeff=0.0")
