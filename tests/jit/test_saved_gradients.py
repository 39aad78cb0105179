"""Where a model stops gradients, so does the saved one."""

import json
import runpy

import jax
import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import nn

SPEC, X = [paddle.static.InputSpec([None, 2])], np.ones((1, 2), "float32")


class Heads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.detached, self.untaped, self.trained = (nn.Linear(2, 2, bias_attr=False) for _ in range(3))

    def forward(self, x):
        with paddle.no_grad():
            untaped = self.untaped(x)
        return self.detached(x).detach() + untaped + self.trained(x)


def trained_after_loading(path):
    loaded = paddle.jit.load(path)
    loaded(X).sum().backward()
    return [each.name for each in loaded.parameters() if each.grad is not None]


@pytest.mark.parametrize("format", ["json", "pdmodel"])
def test_fine_tuning_and_apply_reach_only_the_weights_that_training_does(tmp_path, format):
    paddle.jit.save(net := Heads(), path := str(tmp_path / "heads"), SPEC, format=format)
    (name,) = trained_after_loading(path)
    assert name.startswith(net.trained.weight.name)
    program = paddle.load_program(path)
    gradients = jax.grad(lambda params: program.apply(params, X).sum())(program.params)
    assert [name for name, each in gradients.items() if each.any()] == [net.trained.weight.name]


def test_exported_source_stops_gradients_too(tmp_path):
    paddle.interop.export(Heads(), tmp_path, input_spec=SPEC)
    module = runpy.run_path(str(tmp_path / "model.py"))
    gradients = jax.grad(lambda params: module["apply"](params, X).sum())(module["load_params"]())
    assert [name for name, each in gradients.items() if each.any()] == ["trained.weight"]


@pytest.mark.parametrize("stopped, trained", [(1, 1), (2, 2)], ids=["the first layer", "the whole model"])
def test_paddle_marks_no_grad_on_the_results_in_its_files(tmp_path, stopped, trained):
    net = nn.Sequential(*[nn.Linear(2, 2, bias_attr=False) for _ in range(2)])
    paddle.jit.save(net, str(tmp_path / "net"), SPEC)
    document = json.loads((tmp_path / "net.json").read_text())
    products = [op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"].startswith("1.linear")]
    for op in products[:stopped]:
        op["OA"][0]["AT"]["D"][0]["D"] = True
    (tmp_path / "net.json").write_text(json.dumps(document))
    assert len(trained_after_loading(str(tmp_path / "net"))) == trained
