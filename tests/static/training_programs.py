"""Small training programs. Under Paddle 2.6.2 it records their files, and the losses of resuming from those."""

import tempfile
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_suffix(".npz")
SUFFIXES = ("pdmodel", "pdparams", "pdopt")
OPTIMIZERS = {
    "SGD": {"weight_decay": 0.1},
    "Momentum": {"use_nesterov": True, "weight_decay": 0.1},
    "Adam": {},
    "AdamW": {"weight_decay": 0.5},
    "Lamb": {},
    "Adamax": {},
    "Adagrad": {},
    "Adadelta": {},
    "RMSProp": {"centered": True, "momentum": 0.5},
}
FEED = {"x": np.sin(np.arange(12, dtype="float32")).reshape(4, 3)}


def saved_after_one_step(paddle, optimizer, prefix):
    static = paddle.static
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        hidden = static.nn.batch_norm(static.nn.fc(static.data("x", [None, 3]), 2, bias_attr=False))
        gate = paddle.tanh(hidden)
        gate.stop_gradient = True
        hidden = static.nn.cond(hidden.sum() > -9, lambda: hidden * gate, lambda: hidden)
        loss = (static.nn.fc(hidden, 1) - 2).square().mean()
        clip = paddle.nn.ClipGradByGlobalNorm(1.0)
        getattr(paddle.optimizer, optimizer)(0.1, grad_clip=clip, **OPTIMIZERS[optimizer]).minimize(loss)
    static.Executor().run(startup)
    static.Executor().run(main, FEED, [loss])
    static.save(main, prefix)
    return main, loss.name


def losses(paddle, program, loss):
    """Of three steps, and then of two runs in test mode."""
    programs = [program] * 3 + [program.clone(for_test=True)] * 2
    return [paddle.static.Executor().run(each, FEED, [loss])[0].item() for each in programs]


def resumed(paddle, prefix, loss):
    with paddle.static.scope_guard(paddle.static.Scope()):
        program = paddle.load(f"{prefix}.pdmodel")
        paddle.static.load(program, prefix, paddle.static.Executor())
        return losses(paddle, program, loss)


if __name__ == "__main__":
    import paddle

    paddle.enable_static()
    paddle.seed(0)
    arrays, prefix = {}, f"{tempfile.mkdtemp()}/last"
    for name in OPTIMIZERS:
        main, loss = saved_after_one_step(paddle, name, prefix)
        arrays |= {f"{name}.loss": loss, f"{name}.losses": resumed(paddle, prefix, loss)}
        for op in (op for block in main.blocks for op in block.ops):
            op.desc.remove_attr("op_callstack")
        paddle.static.save(main, prefix)
        arrays |= {f"{name}.{suffix}": np.fromfile(f"{prefix}.{suffix}", np.uint8) for suffix in SUFFIXES}
    np.savez_compressed(RECORDED, **arrays)
