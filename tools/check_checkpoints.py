"""Checks that checkpoints go both ways between paddlejax and real Paddle, optimizer state included.

python tools/check_checkpoints.py PYTHON...    each an interpreter with real Paddle

One side trains and saves, and both resume from those files; they must end with the same weights.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np

SCRIPT = """
import json, sys
import numpy as np, paddle
folder, role = sys.argv[1:]
net = paddle.nn.Sequential(paddle.nn.Linear(3, 4), paddle.nn.BatchNorm1D(4), paddle.nn.Linear(4, 1))
schedule = paddle.optimizer.lr.StepDecay(0.1, 2, 0.5)
optimizer = paddle.optimizer.AdamW(schedule, epsilon=0.01, parameters=net.parameters())
if role == "resume":
    net.set_state_dict(paddle.load(folder + "/net.pdparams"))
    optimizer.set_state_dict(paddle.load(folder + "/net.pdopt"))
    extra = paddle.load(folder + "/extra")
    assert extra["epoch"] == 3 and extra["half"][0].dtype == paddle.bfloat16
for step in range(3):
    net(paddle.to_tensor(np.random.RandomState(step).randn(5, 3), "float32")).square().mean().backward()
    optimizer.step(), optimizer.clear_grad(), schedule.step()
if role == "save":
    paddle.save(net.state_dict(), folder + "/net.pdparams", protocol=2)
    paddle.save(optimizer.state_dict(), folder + "/net.pdopt")
    paddle.save({"epoch": 3, "half": [paddle.ones([2]).astype("bfloat16")]}, folder + "/extra")
print(json.dumps([number for each in net.parameters() for number in each.numpy().ravel().tolist()]))
"""
OURS = [sys.executable, "-m", "paddlejax"]


def run(python, folder, role):
    done = subprocess.run([*python, "-c", SCRIPT, folder, role], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main(interpreters):
    for real in interpreters or sys.exit(__doc__):
        for writer, name in (([real], "Paddle"), (OURS, "paddlejax")):
            with tempfile.TemporaryDirectory() as folder:
                run(writer, folder, "save")
                np.testing.assert_allclose(run(OURS, folder, "resume"), run([real], folder, "resume"), atol=1e-5)
            print(f"{real}: both resume alike from what {name} saved")


if __name__ == "__main__":
    main(sys.argv[1:])
