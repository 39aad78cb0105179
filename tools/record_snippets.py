"""Records real Paddle's answers to `tests/eager/cases/`. Run it with a Python that has Paddle 3.3.1.

python tools/record_snippets.py [TOPIC...]
"""

import json
import sys
from pathlib import Path

import paddle

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "eager"))
from snippets import HERE, lines_of, outcome

for path in [HERE / "cases" / f"{topic}.txt" for topic in sys.argv[1:]] or sorted(HERE.glob("cases/*.txt")):
    rows = []
    for line in dict.fromkeys(lines_of(path)):
        answer = outcome(paddle, line)
        if isinstance(answer, dict) and "raises" in answer:  # Shown, so that a typo is not kept as a case.
            print(f"{line}\n    {answer['raises']}: {' '.join(str(answer.pop('error')).split())[:120]}")
        rows.append(f"{json.dumps(line)}: {json.dumps(answer, separators=(',', ':'))}")
    (HERE / "answers" / f"{path.stem}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
