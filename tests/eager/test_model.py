"""`paddle.Model` and its callbacks. The snippets compare its figures with Paddle's."""

import sys
import types

import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import callbacks, nn

X = np.random.default_rng(0).normal(size=(12, 2)).astype("float32")
DATA = paddle.io.TensorDataset([paddle.to_tensor(X), paddle.to_tensor(X.argmax(1)[:, None])])


def prepared(rate=0.5, outputs=2):
    with paddle.utils.unique_name.guard():
        model = paddle.Model(nn.Linear(2, outputs))
    optimizer = paddle.optimizer.Momentum(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    return model


def test_fit_learns_logs_and_resumes(tmp_path, capsys):
    paddle.seed(0)
    model, other = prepared(), prepared()
    model.fit(DATA, DATA, (4, 12), 4, log_freq=2, save_dir=str(tmp_path), save_freq=3)
    lines = [line.partition(" - ")[0] for line in capsys.readouterr().out.splitlines() if "checkpoint" not in line]
    assert lines[:6] == ["Epoch 1/4", "step 2/3", "step 3/3", "Eval begin...", "step 1/1", "Eval samples: 12"]
    assert sorted(each.stem for each in tmp_path.glob("*.pdopt")) == ["0", "3", "final"]
    other.load(str(tmp_path / "final"))
    assert other.evaluate(DATA, 5, verbose=1)["acc"] > 0.9
    assert f"\rstep 3/3 [{'=' * 30}] - loss" in capsys.readouterr().out
    model.save(str(tmp_path / "served"), training=False)
    np.testing.assert_allclose(paddle.load_program(tmp_path / "served")(X), other.predict_batch([X])[0], rtol=1e-5)
    with pytest.raises(ValueError, match=r"has no weight of shape \[2, 3\]"):
        prepared(outputs=3).load(str(tmp_path / "final"))


def test_a_plateau_lowers_the_rate_and_then_stops_training(tmp_path):
    model = prepared(1e-9)
    stopping = callbacks.EarlyStopping(patience=5, min_delta=0.01)
    plateau = callbacks.ReduceLROnPlateau(factor=0.5, patience=2)
    model.fit(DATA, DATA, 12, 50, save_dir=str(tmp_path), verbose=0, callbacks=[plateau, stopping])
    assert (stopping.stopped_epoch, model._optimizer.get_lr()) == (6, 0.25e-9)
    assert (tmp_path / "best_model.pdparams").exists()


def test_figures_reach_the_dashboards(monkeypatch):
    seen = []
    writer = types.SimpleNamespace(add_scalar=lambda tag, step, value: seen.append((tag, step)), flush=list)
    monkeypatch.setitem(sys.modules, "visualdl", types.SimpleNamespace(LogWriter=lambda folder: writer))
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(run=types.SimpleNamespace(log=seen.append)))
    prepared().fit(DATA, batch_size=12, verbose=0, callbacks=[callbacks.VisualDL("log"), callbacks.WandbCallback()])
    assert seen[:2] == [("train/loss", 1), ("train/acc", 1)]
    assert seen[2].keys() == {"train/loss", "train/acc", "train/step", "epoch"}
