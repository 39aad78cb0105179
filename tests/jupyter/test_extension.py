"""The extension, in a real kernel."""

import re

import pytest
from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel()

    def run(self, code, status="ok", on_output=lambda message: None):
        messages = []

        def hook(message):
            messages.append(message)
            on_output(message)

        reply = self.client.execute_interactive(code, output_hook=hook, timeout=120, stop_on_error=False)["content"]
        assert reply["status"] == status, plain("\n".join(reply.get("traceback", ())))
        return messages

    def error(self, code, **options):
        (error,) = [each for each in self.run(code, "error", **options) if each["msg_type"] == "error"]
        return plain("\n".join(error["content"]["traceback"]))

    def debug(self, *commands):
        """What `%debug` prints for these commands."""
        answers, messages = iter([*commands, "quit"]), []
        hooks = {"stdin_hook": lambda _: self.client.input(next(answers)), "output_hook": messages.append}
        self.client.execute_interactive("%debug", allow_stdin=True, timeout=120, **hooks)
        return plain("".join(each["content"].get("text", "") for each in messages))


def plain(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


@pytest.fixture(scope="module")
def kernel():
    kernel = Kernel()
    try:
        kernel.run("%load_ext paddlejax\n%reload_ext paddlejax\nimport numpy as np, paddle, paddle.nn as nn")
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(now=True)


def test_paddle_is_ours(kernel):
    kernel.run("import paddlejax; assert paddle is paddlejax and nn is paddlejax.nn")


def test_a_traceback_ends_at_the_users_line_unless_asked(kernel):
    kernel.run("class Net(nn.Layer):\n  def forward(self, x):\n    return x @ x")
    short = kernel.error(call := "nn.Sequential(Net())(paddle.ones([2, 3]))")
    assert "return x @ x" in short and "InvalidArgument" in short and ".py:" not in short
    kernel.run("%xmode --show")
    full = kernel.error(call)
    kernel.run("%xmode --hide")
    assert "dispatch.py:" in full
    assert "decoder.py:" in kernel.error("import json; json.loads('')")


@pytest.mark.parametrize(
    "decorator, line",
    [
        ("", "x @ x"),
        ("", "x.gather((x.sum() * 9).astype('int64')).numpy()"),  # The index is checked at the read.
        ("@paddle.no_grad()", "nn.Linear(5, 5)(x)"),
        ("@paddle.jit.to_static(full_graph=True)", "x @ x"),
    ],
)
def test_debug_opens_in_the_users_frame(kernel, decorator, line):
    kernel.run(f"{decorator}\ndef failing(x):\n  mine = 6 * 7\n  return {line}")
    kernel.error("failing(paddle.ones([2, 3]))")
    opening, _, below = kernel.debug("p 'mine', mine", "down").partition("('mine', 42)")
    assert f"return {line}" in opening and re.search(r"> \S*paddlejax/\S+\.py", below)


@pytest.mark.parametrize(
    "off, on", [("%xmode --show", "%xmode --hide"), ("%unload_ext paddlejax", "%load_ext paddlejax")]
)
def test_debug_opens_at_the_raise_if_asked(kernel, off, on):
    kernel.run(off)
    kernel.error("paddle.ones([2, 3]).split(0)")
    opening = kernel.debug()
    kernel.run(on)
    assert "manipulation.py" in opening


def test_completion_and_help(kernel):
    kernel.run("t, fc = paddle.ones([2]), nn.Linear(2, 2)")
    for typed, wanted in {"t.resha": "reshape", "fc.wei": "weight", "paddle.visi": "vision"}.items():
        matches = kernel.client.complete(typed, reply=True, timeout=120)["content"]["matches"]
        assert wanted in [each.rpartition(".")[2] for each in matches]
    for name, wanted in {"t.sum": "keepdim", "t.add_": "y:", "paddle.sin": "x:", "nn.Conv2D": "kernel_size"}.items():
        page = kernel.client.inspect(name, reply=True, timeout=120)["content"]["data"]["text/plain"]
        assert wanted in plain(page).partition("Docstring")[0]


def test_training_goes_on_after_an_interrupt(kernel):
    kernel.run("""
paddle.seed(0)
net = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 1))
optimizer, x = paddle.optimizer.Adam(1e-3, parameters=net.parameters()), paddle.randn([16, 256])
def step():
    optimizer.clear_grad()
    loss = (net(x) - 1).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()
first = step()
""")
    for steps in (1, 3, 40, 41, 42):
        loop = f"for n in range(10**9):\n  step()\n  if n == {steps}: print(flush=True)"
        error = kernel.error(loop, on_output=lambda m: m["msg_type"] == "stream" and kernel.manager.interrupt_kernel())
        assert "KeyboardInterrupt" in error
        kernel.run("assert paddle.is_grad_enabled() and all(np.isfinite(p.numpy()).all() for p in net.parameters())")
    kernel.run("assert min(step() for _ in range(30)) < first / 20")


def test_a_static_cell_can_be_run_again(kernel):
    cell = """
paddle.enable_static()
x = paddle.static.data("x", [None, 2])
loss = (paddle.static.nn.fc(x, 1) - 3).square().mean()
paddle.optimizer.SGD(0.1).minimize(loss)
executor = paddle.static.Executor()
executor.run(paddle.static.default_startup_program())
losses = [executor.run(feed={"x": np.ones((4, 2), "float32")}, fetch_list=[loss])[0] for _ in range(12)]
assert losses[-1] < 1e-4 < losses[0]
"""
    for _ in range(3):
        kernel.run(cell)
    kernel.run("paddle.disable_static(); assert paddle.ones([2]).sum().item() == 2")


def test_a_compile_shows_one_line_and_takes_it_back(kernel):
    messages = kernel.run("""
import os, threading
from unittest.mock import patch
from paddlejax._core import progress
from paddlejax._engine.xla import lowering

written, (write, patience), compile = threading.Semaphore(0), progress.display, lowering.compile_for
with (
    patch.dict(os.environ, PADDLEJAX_ENGINE="xla"),
    patch.object(progress, "display", (lambda line: (write(line), line and written.release()), patience)),
    patch.object(lowering, "compile_for", lambda *a, **k: written.acquire(timeout=60) and compile(*a, **k)),
):
    for size in (17, 19):
        v = paddle.to_tensor(np.ones(size))
        v.exp().exp().exp().numpy()
""")
    shown = [each for each in messages if "display_data" in each["msg_type"]]
    assert [each["msg_type"] for each in shown] == ["display_data", *["update_display_data"] * 3]
    assert [each["content"]["data"]["text/plain"][:9] for each in shown] == ["Compiling", ""] * 2
