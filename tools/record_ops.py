"""Record real Paddle's answers to the cases of tests/ops/tables/TOPIC.py.

Usage: python tools/record_ops.py PYTHON_WITH_PADDLE_2 PYTHON_WITH_PADDLE_3 TOPIC

The first interpreter runs the legacy ops. The second runs the PIR ops, and writes their programs too.
"""

from __future__ import annotations

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

TESTS = Path(__file__).resolve().parents[1] / "tests" / "ops"
sys.path.insert(0, str(TESTS))

from op_notation import Legacy, Pir, Sequences, Variable  # noqa: E402
from op_table import TABLES  # noqa: E402


class Recorder:
    """Builds one case in Paddle's current program, and runs it."""

    def __init__(self, paddle: Any) -> None:
        self.paddle, self.place = paddle, paddle.CPUPlace()
        self.feeds: dict[str, Any] = {}

    def tensor(self, given: Any) -> Any:
        array, lod = given if isinstance(given, Sequences) else (given, [])
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        if lod:
            self.feeds[name] = self.paddle.base.create_lod_tensor(
                array, [np.diff(each).tolist() for each in lod], self.place
            )
        return self.paddle.static.data(name, array.shape, array.dtype.name, len(lod))

    def legacy(self, case: Legacy) -> list[Any]:
        base, block = self.paddle.base, self.paddle.static.default_main_program().global_block()
        inputs = {
            slot: [self.legacy(each)[0] if isinstance(each, Legacy) else self.tensor(each) for each in given]
            for slot, given in case.inputs.items()
        }
        attributes = {
            name: self.tensor(value.array) if isinstance(value, Variable) else value
            for name, value in case.attributes.items()
        }
        declared = base.framework.OpProtoHolder.instance().get_op_proto(case.op).outputs
        kinds = base.core.VarDesc.VarType
        kind = kinds.LOD_TENSOR_ARRAY if case.is_array else kinds.LOD_TENSOR
        needed = {slot.name: 1 for slot in declared}
        outputs = {
            slot: [block.create_var(dtype="float32", type=kind) for _ in range(count)]
            for slot, count in (needed | case.outputs).items()
        }
        if case.op == "batch_norm":  # It updates these in place.
            outputs |= {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}
        block.append_op(type=case.op, inputs=inputs, outputs=outputs, attrs=attributes)
        return [variable for slot in case.outputs for variable in outputs[slot]]

    def pir(self, case: Pir) -> list[Any]:
        def convert(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(convert, given))
            if isinstance(given, np.ndarray):
                return self.tensor(given)
            if isinstance(given, str) and given.startswith("dtype:"):
                return getattr(self.paddle, given.removeprefix("dtype:"))
            return self.place if given == "place" else given

        results = getattr(self.paddle._C_ops, case.op.removeprefix("1."))(*convert(list(case.arguments)))
        results = self.paddle.utils.flatten(results)
        return [results[position] for position in case.keep or range(len(results))]

    def answer(self, case: Legacy | Pir, folder: Path) -> dict[str, Any]:
        static, answer = self.paddle.static, {}
        fetches = self.legacy(case) if isinstance(case, Legacy) else self.pir(case)
        executor, program = static.Executor(self.place), static.default_main_program()
        if isinstance(case, Pir):
            inputs = [op.result(0) for op in program.global_block().ops if op.name() == "pd_op.data"]
            static.save_inference_model(str(folder / "model"), inputs, fetches, executor, program=program)
            answer["program"] = (folder / "model.json").read_text()
            if case.formula:
                return answer
            program, _, fetches = static.load_inference_model(str(folder / "model"), executor)
        tensors = executor.run(program, self.feeds, fetches, return_numpy=False)
        answer["outputs"] = [
            {"dtype": array.dtype.name, "shape": array.shape, "values": array.ravel().tolist(), "lod": tensor.lod()}
            for tensor, array in zip(tensors, map(np.array, tensors))
        ]
        return answer


def needs_paddle(case: Legacy | Pir) -> bool:
    """A formula gives the answer, but only Paddle writes a PIR case's program."""
    return isinstance(case, Pir) or not case.formula


def record(topic: str, kind: str, folder: Path) -> None:
    """The part that runs under real Paddle."""
    import paddle

    paddle.enable_static()
    answers = {}
    for case in TABLES[topic]:
        if type(case).__name__ == kind and needs_paddle(case):
            with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
                try:
                    answers[case.name] = Recorder(paddle).answer(case, folder)
                except Exception as error:  # Report them all in one run; the tests fail for a case without an answer.
                    print(f"Paddle {paddle.__version__} refuses {case}: {str(error).strip()[-500:]}", file=sys.stderr)
    (folder / kind).write_text(
        json.dumps({name: each | {"paddle": paddle.__version__} for name, each in answers.items()})
    )


def main(paddle2: str, paddle3: str, topic: str) -> None:
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        for kind, python in zip(("Legacy", "Pir"), (paddle2, paddle3)):
            subprocess.run([python, __file__, "--record", topic, kind, folder], check=True)
            answers |= json.loads(Path(folder, kind).read_text())
    text = json.dumps(answers, sort_keys=True)
    (TESTS / "answers" / f"{topic}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"recorded {len(answers)} of {sum(map(needs_paddle, TABLES[topic]))} cases")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        record(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    elif len(sys.argv) == 4:
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
