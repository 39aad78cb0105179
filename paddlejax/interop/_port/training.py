"""`train.py`: the optimizer and a training step."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import optax
from flax import nnx

from paddlejax._eager.tensor import Tensor
from paddlejax.interop._optax import optimizer_source
from paddlejax.interop._pairing import Place
from paddlejax.interop._port import printing
from paddlejax.interop._port.terms import is_trained
from paddlejax.optimizer import Optimizer

_LOAD = '''def load_optimizer(model, folder=Path(__file__).parent / "optimizer"):
    """The optimizer at the point that training in Paddle had reached."""
    optimizer = nnx.Optimizer(model, make_optimizer(), wrt=nnx.Param)
    state = nnx.to_pure_dict(nnx.state(optimizer))
    nnx.update(optimizer, ocp.StandardCheckpointer().restore(Path(folder).absolute(), state))
    return optimizer'''
_STEP = '''@nnx.jit(static_argnums=2)
def train_step(model, optimizer, loss_fn, *batch):
    """Takes one step on `loss_fn(model, *batch)`, and returns that loss."""
    loss, grads = nnx.value_and_grad(loss_fn)(model, *batch)
    optimizer.update(model, grads)
    return loss'''


def with_optimizer(
    optimizer: Optimizer, steps_per_epoch: int, module: nnx.Module, places: Sequence[tuple[Tensor, Place]]
) -> tuple[str, object]:
    """The file's text, and the state that its `load_optimizer` restores."""
    trained = {id(tensor): place for tensor, place in places if is_trained(tensor)}
    source = optimizer_source(optimizer, trained, steps_per_epoch)
    tx = source.build()
    resumed = optax.GradientTransformation(lambda params: source.resumed(tx, params), tx.update)
    state = nnx.to_pure_dict(nnx.state(nnx.Optimizer(module, resumed, wrt=nnx.Param)))
    imports = [ast.unparse(x) for x in ast.parse(source.text).body if isinstance(x, ast.Import | ast.ImportFrom)]
    definitions = source.text.partition("\n\n\n")[2].rstrip()
    docstring = f"The {type(optimizer).__name__} optimizer in optax, and a training step."
    return printing.module_text(docstring, [definitions, _LOAD, _STEP], imports=imports), state
