"""Describe a saved program without running it, and list the ops that paddlejax lacks."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any

from paddlejax._core.errors import printable
from paddlejax._core.graph import Value
from paddlejax._formats import loading, locate


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="its folder, its prefix or either of its files")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def execute(args: argparse.Namespace) -> None:
    report = _report(locate.find_model(args.model))
    print(json.dumps(report, indent=2) if args.json else _as_text(report))


def _report(file: Path) -> dict[str, Any]:
    saved = loading.read_program(file)
    types = [value.type for value in saved.parameters.values() if value.type]
    return {
        "file": str(file),
        "format": saved.format,
        "version": saved.version,
        "inputs": [_declared(feed.name, feed) for feed in saved.feeds],
        "outputs": list(map(_declared, saved.output_names, saved.graph.outputs)),
        "program_bytes": file.stat().st_size,
        "parameters": {
            "tensors": len(saved.parameters),
            "elements": sum(math.prod(each.shape) for each in types),
            "bytes": sum(math.prod(each.shape) * each.dtype.itemsize for each in types),
        },
        "ops": dict(sorted(saved.op_counts.items(), key=lambda row: (-row[1], row[0]))),
        "unsupported": sorted(saved.unsupported),
    }


def _declared(name: str, value: Value | None) -> dict[str, Any]:
    declared = value.type if value else None
    return {"name": name, "dtype": declared and declared.dtype.name, "shape": declared and list(declared.shape)}


def _as_text(report: dict[str, Any]) -> str:
    weights = report["parameters"]
    sections = {
        "file": [f"{report['file']} ({_size(report['program_bytes'])})"],
        "format": [f"{report['format']}, version {report['version']}"],
        "inputs": list(map(_tensor, report["inputs"])),
        "outputs": list(map(_tensor, report["outputs"])),
        "parameters": [f"{weights['elements']:,} in {weights['tensors']:,} tensors ({_size(weights['bytes'])})"],
        "ops": [
            f"{sum(report['ops'].values()):,} of {len(report['ops'])} types",
            *(f"{count:>6,} {name}" for name, count in report["ops"].items()),
        ],
        "unsupported": report["unsupported"],
    }
    return "\n".join(
        f"{'' if number else title:<13}" + printable(line).replace("\n", r"\n")
        for title, lines in sections.items()
        for number, line in enumerate(lines or ["none"])
    )


def _tensor(row: dict[str, Any]) -> str:
    return f"{row['name']}: {row['dtype']}{row['shape']}" if row["dtype"] else row["name"]


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
