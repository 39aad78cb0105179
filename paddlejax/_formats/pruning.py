"""Cuts a parsed file down to what some variables need, before any op is translated. The rest may be unsupported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._formats.attributes import Attribute, AttrType, decode, encode

NO_OUTPUTS = "the program has no fetch op; it was not saved for inference, so give load_program the `outputs` to fetch"
_UPDATES = 2 | 16  # The bits of `op_role` for the optimizer and for the learning rate's schedule.


def prune_program_desc(program: Any, wanted: Sequence[str]) -> None:
    """Leave block 0 with the ops that `wanted` need, a feed for each input of those, and a fetch for each name."""
    block, blocks = program.blocks[0], program.blocks
    variables = {each.name: each for each in block.vars}
    ops = [op for op in block.ops if op.type not in ("feed", "fetch") and not attribute(op, "op_role", 0) & _UPDATES]
    results = [name for op in ops if not attribute(op, "op_role", 0) & 1 for name in names_in(op.outputs)]
    _require_known(wanted, variables, results)
    needed, kept = set(wanted), []
    for op in reversed(ops):
        # Batch norm names its statistics as results too, and an earlier op may still be the one that is wanted.
        written = {name for name in names_in(op.outputs) if name not in variables or not variables[name].persistable}
        if not needed.isdisjoint(written):
            inside = attribute(op, "sub_block", None)
            needed -= written if inside is None and op.type != "write_to_array" else set()
            needed.update(names_in(op.inputs), _named_by_attributes(op))
            if inside is not None and 0 < inside < len(blocks):
                needed.update(name for each in blocks[inside].ops for name in names_in(each.inputs))
            kept.append(op)
    fed = [name for op in block.ops if op.type == "feed" for name in names_in(op.outputs)]
    made = {name for op in kept for name in names_in(op.outputs)}.difference(fed)
    fed += [name for op in reversed(kept) for name in names_in(op.inputs)] + list(wanted)
    free = {name for name in needed - made if name in variables and not variables[name].persistable}
    pruned = type(block)()
    for column, name in enumerate(name for name in dict.fromkeys(fed) if name in free):
        pruned.ops.add(type="feed", outputs=[{"parameter": "Out", "arguments": [name]}], attrs=[_column(column)])
    pruned.ops.extend(reversed(kept))
    for column, name in enumerate(wanted):
        pruned.ops.add(type="fetch", inputs=[{"parameter": "X", "arguments": [name]}], attrs=[_column(column)])
    del block.ops[:]
    block.ops.extend(pruned.ops)
    clear_unreached_blocks(blocks)


def clear_unreached_blocks(blocks: Any) -> None:
    reached = [0]
    for index in reached:
        inner = {attribute(op, "sub_block", 0) for op in blocks[index].ops}.difference(reached)
        reached += [each for each in inner if 0 < each < len(blocks)]
    for index in set(range(len(blocks))).difference(reached):
        del blocks[index].ops[:]


def names_in(slots: Any) -> list[str]:
    return [name for slot in slots for name in slot.arguments]


def attribute(op: Any, name: str, default: int | None) -> Any:
    found = (decode(each).value for each in op.attrs if each.name == name)
    return next((each for each in found if type(each) is int), default)


def _named_by_attributes(op: Any) -> Iterator[str]:
    for each in op.attrs:
        yield from [each.var_name] if each.type == AttrType.VAR else each.vars_name


def _column(number: int) -> Any:
    return encode(Attribute("col", AttrType.INT, number))


def _require_known(wanted: Sequence[str], known: Any, results: Sequence[str]) -> None:
    if unknown := [name for name in wanted if name not in known]:
        last = ", ".join(map(str, results[-12:]))
        raise InvalidArgument(f"it has no variable {unknown[0]!r}; the last results of its forward pass are {last}")


def prune_pir(block: Any, wanted: Sequence[str]) -> None:
    """Leave the top block with the ops that `wanted` need, as for inference. An unnamed value is `%ID`."""
    ops = block["ops"]
    values = {f"%{result['%']}": result for op in ops for result in _results(op) if result["%"]}
    for op in ops:
        if op["#"] in ("1.fetch", "0.shadow_output", "1.data"):
            name = next(each["AT"]["D"] for each in op["A"] if each["N"] in ("name", "output_name"))
            values[name] = (op["I"] or op["O"])[0]
    forward = ops[: next((n for n, op in enumerate(ops) if "_grad" in op["#"]), len(ops))]
    _require_known(wanted, values, [f"%{x['%']} ({op['#'][2:]})" for op in forward for x in _results(op)[:1]])
    needed, kept = {values[name]["%"] for name in wanted}, []
    for number, op in reversed(list(enumerate(ops))):
        in_place = op["#"].endswith("_") and op["#"] != "1.batch_norm_" and number < len(forward)
        changed = op["I"][op["#"] == "1.assign_out_"]["%"] if in_place and op["I"] else None
        if changed in needed or any(result["%"] in needed for result in _results(op) if result["%"]):
            needed.update(operand["%"] for each in _nested(op) for operand in each.get("I", ()))
            kept.append(op)
    for entry in (entry for op in kept for each in _nested(op) if each["#"] != "p" for entry in each.get("A", ())):
        if entry["N"] == "is_test":
            entry["AT"]["D"] = True
    block["ops"] = kept[::-1]
    for column, name in enumerate(wanted):
        named = [{"N": "name", "AT": {"#": "0.a_str", "D": name}}, {"N": "col", "AT": {"#": "0.a_i32", "D": column}}]
        block["ops"].append({"#": "1.fetch", "A": named, "I": [{"%": values[name]["%"]}], "O": []})


def _results(op: Any) -> list[Any]:
    return [op["O"]] if op["#"] == "p" else op["O"]


def _nested(op: Any) -> Iterator[Any]:
    yield op
    for block in (block for region in op.get("regions", ()) for block in region["blocks"]):
        for each in block["ops"]:
            yield from _nested(each)
