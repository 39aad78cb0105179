"""Describe a saved program, or each in a folder: whether it runs, whether it is one jitted function, and why not."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any

from paddlejax._cli.audit import audit, failure
from paddlejax._cli.options import by_input, named_integers
from paddlejax._core.errors import InvalidArgument, PaddleError, printable
from paddlejax._core.graph import Value
from paddlejax._formats import loading, locate


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model", metavar="MODEL", type=Path, help="its folder, its prefix or either of its files; or a folder of models"
    )
    add("--params", metavar="FILE", type=Path, help="the parameter file, if it has an unusual name")
    sized: dict[str, Any] = {"action": "append", "default": [], "type": named_integers}
    add("--shape", metavar="[NAME=]1,3,64,64", help="the shape to try an input at; otherwise it is guessed", **sized)
    add("--bound", metavar="N", type=int, help="the most turns, and the largest size, where a program sets no limit")
    add("--json", action="store_true", help="print one JSON object")
    add("--strict", action="store_true", help="exit with status 1 unless every program runs")


def execute(args: argparse.Namespace) -> int:
    if args.bound is not None and args.bound < 1:
        raise InvalidArgument(f"--bound must be positive, got {args.bound}")
    files = locate.find_models(args.model) if args.model.is_dir() else []
    if len(files) > 1 or (files and files[0].parent != args.model):
        if args.params:
            raise InvalidArgument(f"--params is for one model, and {args.model} is a folder of models")
        reports = _fleet(args, files)
    else:
        reports = [report := _report(file := locate.find_model(args.model))]
        shapes = by_input("--shape", args.shape, [each["name"] for each in report["inputs"]])
        report |= audit(file, {name: each[-1] for name, each in shapes.items() if each}, args.params, args.bound)
        print(json.dumps(report, indent=2) if args.json else _as_text(report))
    return int(args.strict and not all(each["runs"] for each in reports))


def _fleet(args: argparse.Namespace, files: list[Path]) -> list[dict[str, Any]]:
    """A line for each as soon as it is known. A `--shape` is for those that have such an input."""
    reports, names = [], [printable(str(file.relative_to(args.model))) for file in files]
    for file, name in zip(files, names):
        try:
            report = _report(file)
            inputs = [each["name"] for each in report["inputs"]]
            shapes = {key or inputs[0]: x for key, x in args.shape if key in inputs or (not key and len(inputs) == 1)}
            report |= audit(file, shapes, None, args.bound)
        except (PaddleError, OSError) as error:
            report = {"file": str(file), **failure(error, file)}
        reports.append(report)
        if not args.json:
            jitted = "one jitted function" if report["jitted"] else f"cut by {report['cut_by']}"
            verdict = f"runs, {jitted}" if report["runs"] else f"does not run: {report['error']}"
            print(f"{name:<{max(map(len, names))}}  {printable(verdict)}", flush=True)
    running, whole = (sum(each[key] for each in reports) for key in ("runs", "jitted"))
    total = f"{running} of {len(reports)} run, {whole} as one jitted function"
    print(json.dumps({"models": reports}, indent=2) if args.json else total)
    return reports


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
        "runs": [f"yes, on {report['tried']}" if report["runs"] else f"no: {report['error']}"],
    }
    if report["runs"]:
        sections["jitted"] = ["yes, as one function" if report["jitted"] else f"no: it is cut by {report['cut_by']}"]
    return "\n".join(
        f"{'' if number else title:<13}" + printable(line).replace("\n", r"\n")
        for title, lines in sections.items()
        for number, line in enumerate(lines or ["none"])
    )


def _tensor(row: dict[str, Any]) -> str:
    return f"{row['name']}: {row['dtype']}{row['shape']}" if row["dtype"] else row["name"]


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
