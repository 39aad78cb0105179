"""Finds the classes in a flat list of steps, from the inside out.

A program is saved in the order in which it ran, so each call of a layer is a *span* of consecutive steps with one
result. These spans are looked for, in turn: a convolution with what follows it pointwise, a fork with its join,
attention with its feed-forward block, and whatever repeats back to back. Spans with the same code and wiring are
instances of one class.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from paddlejax._core.graph import Value
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._recover.calls import ACTIVATIONS
from paddlejax.interop._recover.naming import common_path
from paddlejax.interop._recover.steps import Block, Held, Step, Target, blocks_in, free_values
from paddlejax.nn import Conv2D, Layer
from paddlejax.ops import OPS

_NORMS = {"bn", "norm"}
_ACTIVATIONS = {*ACTIVATIONS, "prelu"}
_POINTWISE = {*_NORMS, *_ACTIVATIONS, "scale", "add", "subtract", "multiply", "divide", "clip", "abs"}
_LAYOUT = {"reshape", "transpose", "squeeze", "unsqueeze", "flatten", "size"}
_JOINS = {"add", "subtract", "multiply", "divide", "concat", "matmul", "add_n"}
_TITLES = {
    "bn": "BN", "relu": "ReLU", "relu6": "ReLU6", "prelu": "PReLU", "leaky_relu": "LeakyReLU", "gelu": "GELU",
    "unit": "Conv", "se": "SE",
}  # fmt: skip
_KINDS = {
    "Attention": "attention", "AttentionBlock": "attention_block", "FeedForward": "feed_forward", "Norm": "norm",
    "FeedForwardBlock": "feed_forward_block", "SqueezeExcite": "se", "TransformerLayer": "layer",
}  # fmt: skip
_RESIDUAL = ("ResidualBlock", "InvertedResidual", "ProjectionBlock")
_LONGEST_SPAN, _LONGEST_PERIOD, _LONGEST_SINGLE = 120, 12, 12


def structured(root: Block) -> Block:
    """The same computation as a tree of blocks."""
    tree = _Tree(root.steps)
    tree.gather(tree.unit_at)
    while tree.gather(tree.fork_ending_at):
        pass
    tree.gather(tree.transformer_layer_at)
    while any(tree.gather_repeats(period) for period in range(2, _LONGEST_PERIOD + 1)):
        pass
    return replace(root, steps=[*map(tree.set_apart, tree.with_lists())])


def _has_weights(step: Step) -> bool:
    held = [each.content for each in step.held]
    return step.kind != "dropout" and any(isinstance(each, Layer | Parameter | Block) for each in held)


class _Tree:
    """The top-level steps, in which more and more spans become calls of blocks."""

    def __init__(self, steps: list[Step]) -> None:
        self._forms: dict[Hashable, int] = {}
        self._set(steps)

    def _set(self, steps: list[Step]) -> None:
        self.steps, self._readers = steps, defaultdict[Value, list[int]](list)
        for place, step in enumerate(steps):
            for value in step.reads:
                self._readers[value].append(place)

    def _in(self, span: range) -> list[Step]:
        return self.steps[span.start : span.stop]

    def _exits(self, span: range) -> list[Value]:
        return [v for n in span for v in self.steps[n].results if self._readers[v][-1:] >= [span.stop]]

    def _is_closed(self, span: range) -> bool:
        """Whether only the last step's result leaves it."""
        steps = self._in(span)
        is_plain = steps[-1].kind not in ("assign", "size") and not any(step.bodies for step in steps)
        return is_plain and self._exits(span) == [steps[-1].target]

    def _form(self, steps: Sequence[Step]) -> int:
        """A number that is equal for spans with the same code and wiring."""
        numbers: dict[Value, int] = {}

        def wiring(target: Target) -> Hashable:
            if isinstance(target, tuple):
                return tuple(map(wiring, target))
            return target and numbers.setdefault(target, len(numbers))

        def sort(content: object) -> int | type:
            return content.form if isinstance(content, Block) else type(content)

        key = [(s.code, wiring(tuple(s.inputs)), wiring(s.target), *(sort(h.content) for h in s.held)) for s in steps]
        return self._forms.setdefault(tuple(key), len(self._forms))

    def _grown(self, span: range, kinds: set[str], through: str = "") -> range:
        """With the steps of these kinds that follow and need nothing else, and then one step of the kind `through`."""
        longest, outside = span, set(free_values(self._in(span)))
        made = {value for step in self._in(span) for value in step.results}
        for place in range(span.stop, len(self.steps)):
            step = self.steps[place]
            known = made | outside if step.kind in _LAYOUT else made  # A reshape may read an input's sizes.
            if step.kind not in kinds | {through} or not known.issuperset(step.reads):
                break
            made.update(step.results)
            longest = range(span.start, place + 1) if self._is_closed(range(span.start, place + 1)) else longest
            if step.kind == through:
                break
        return longest

    def unit_at(self, place: int) -> tuple[range, str] | None:
        """A convolution with its norm and activation, and a name for that."""
        if self.steps[place].kind != "conv":
            return None
        span = self._grown(range(place, place + 1), _POINTWISE)
        kinds = [self.steps[n].kind for n in span]
        if len(kinds) < 3 and _NORMS.isdisjoint(kinds):
            return None
        return span, _title(self._in(span))

    def transformer_layer_at(self, place: int) -> tuple[range, str] | None:
        """Residual attention, and the residual feed-forward block after it."""
        kinds = [step.kind for step in self.steps[place : place + 3]]
        count = len(list(itertools.takewhile("attention_block".__eq__, kinds)))  # Two in a decoder.
        span = range(place, place + count + 1)
        is_layer = count and kinds[count : count + 1] == ["feed_forward_block"] and self._is_closed(span)
        is_first = place == 0 or self.steps[place - 1].kind != "attention_block"
        return (span, "TransformerLayer") if is_layer and is_first else None

    def fork_ending_at(self, end: int) -> tuple[range, str] | None:
        """The shortest span in which all operands of a join come from one value."""
        join = self.steps[end]
        if join.kind not in _JOINS or len(join.inputs) < 2:
            return None
        feeds = {value: {value} for value in join.inputs}  # What the span reads, and the operands that each leads to.
        for start in range(end - 1, max(end - _LONGEST_SPAN, -1), -1):
            step = self.steps[start]
            if step.bodies or any(self._readers[value][-1] > end for value in step.results):
                return None
            reached = {operand for value in step.results for operand in feeds.pop(value, ())}
            for value in step.inputs:
                feeds.setdefault(value, set()).update(reached)
            forks = [value for value, operands in feeds.items() if len(operands) == len(join.inputs)]
            others = [self._readers[value] for value in feeds if value not in forks]
            if forks and all(readers[0] < start or readers[-1] > end for readers in others):
                return self._named_fork(range(start, end + 1), forks[0])
        return None

    def _named_fork(self, span: range, fork: Value) -> tuple[range, str] | None:
        """What the fork is, with the steps around it that belong to such a block."""
        join, kinds = self.steps[span[-1]], Counter(self.steps[n].kind for n in span)
        if join.kind == "matmul":
            if not kinds["softmax"]:
                return None
            start = span.start  # One projection for all three lies before the fork.
            while not kinds["linear"] and start and self.steps[start - 1].kind in {*_LAYOUT, "linear"}:
                if not self._is_closed(range(start - 1, span.stop)):
                    break
                kinds[self.steps[start := start - 1].kind] += 1
            span, name = self._grown(range(start, span.stop), _LAYOUT, "linear"), "Attention"
        elif join.kind == "multiply" and kinds["linear"] == 2 and fork not in join.inputs:
            span, name = self._grown(span, {"dropout"}, "linear"), "FeedForward"
        elif join.kind in ("multiply", "divide") and not any(_has_weights(self.steps[n]) for n in span):
            if not kinds["mean"]:
                return None
            span, name = self._grown(span, {"cast", "multiply", "add"}), "Norm"
        else:
            name = _fork_name(self._in(span), fork)
            shuffled = self._grown(span, _LAYOUT)
            is_shuffle = [self.steps[n].kind for n in shuffled[len(span) :]][:3] == ["reshape", "transpose", "reshape"]
            if join.kind == "concat" and is_shuffle:
                span, name = shuffled[: len(span) + 3], "ShuffleBlock"
            elif join.kind == "add":
                is_post_norm = name in ("AttentionBlock", "FeedForwardBlock") and not kinds["norm"]
                span = self._grown(span, set(), "norm") if is_post_norm else span
                span = self._grown(span, _ACTIVATIONS)
        return (span, name) if any(_has_weights(self.steps[n]) for n in span) and self._is_closed(span) else None

    def gather(self, find: Callable[[int], tuple[range, str] | None]) -> bool:
        """Make blocks of the innermost spans that `find` gives, where they repeat or are known for a block."""
        found = [(*each, self._form(self._in(each[0]))) for place in range(len(self.steps)) if (each := find(place))]
        counts = Counter(form for _, _, form in found)
        chosen: list[tuple[range, str]] = []
        for span, name, form in sorted(found, key=lambda each: len(each[0])):
            is_known = name in _KINDS or (name.startswith(_RESIDUAL) and len(span) <= _LONGEST_SINGLE)
            is_free = all(span.stop <= other.start or other.stop <= span.start for other, _ in chosen)
            if is_free and (counts[form] > 1 or is_known) and len(span) < len(self.steps) - 1:
                chosen.append((span, name))
        return self._collapse(chosen)

    def gather_repeats(self, period: int) -> bool:
        """Make blocks of the first spans of this length that repeat back to back, unless a list says it as well."""
        for start in range(len(self.steps) - 2 * period + 1):
            first, steps = range(start, start + period), self.steps[start : start + period]
            is_candidate = _has_weights(steps[0]) and steps[0].kind not in _NORMS and not all(map(_is_call, steps))
            if not (is_candidate and len(free_values(steps)) == 1 and self._is_closed(first)):
                continue
            spans, form = [first], self._form(steps)
            while (span := range(spans[-1].stop, spans[-1].stop + period)).stop <= len(self.steps):
                if self._form(self._in(span)) != form or not self._is_closed(span):
                    break
                spans.append(span)
            if len(spans) > 1 and period * len(spans) >= 6:
                name = _title(steps) if period <= 4 else "Block"
                return self._collapse([(span, name) for span in spans])
        return False

    def _collapse(self, chosen: Sequence[tuple[range, str]]) -> bool:
        steps = list(self.steps)
        for span, name in sorted(chosen, key=lambda each: -each[0].start):
            steps[span.start : span.stop] = [self._call_of(name, self._in(span))]
        self._set(steps)
        return bool(chosen)

    def _call_of(self, name: str, steps: list[Step], kind: str = "") -> Step:
        """The step that calls a new block of these steps."""
        if name == "TransformerLayer":  # Its residual connections are written out.
            steps = [inner for step in steps for inner in (_inside(step) if step.kind.endswith("_block") else [step])]
        elif name == "Attention":
            _name_projections(steps)
        elif name == "ProjectionBlock":
            _name_shortcut(steps)
        elif name == "FeedForwardBlock":
            steps = self._with_feed_forward(steps)
        inputs, paths = free_values(steps), [held.path for step in steps for held in step.held]
        is_unit = steps[0].kind == "conv" and name.startswith("Conv")
        kind, path = kind or _KINDS.get(name, "unit" if is_unit else "block"), common_path(paths)
        rest = "_".join(paths[0][len(path) :]) if is_unit else ""
        if is_unit and not (rest.isdigit() or rest == "conv"):  # As `conv1` is beside `bn1`.
            path = paths[0]
        block = Block(name, inputs, steps, steps[-1].results[0], self._form(steps))
        code = f"h0({', '.join(f'v{n}' for n in range(len(inputs)))})"
        return Step(kind, code, inputs, [Held("conv" if is_unit else kind, block, path)], block.output)

    def _with_feed_forward(self, steps: list[Step]) -> list[Step]:
        """With the span from the first of two linear layers to the second as a block."""
        places = [n for n, step in enumerate(steps) if step.kind == "linear"]
        if len(places) != 2:
            return steps
        before, inner, after = steps[: places[0]], steps[places[0] : places[1] + 1], steps[places[1] + 1 :]
        if any(value in step.results for step in inner[:-1] for value in free_values(after)):
            return steps
        return [*before, self._call_of("FeedForward", inner), *after]

    def set_apart(self, step: Step) -> Step:
        """An op that runs on the host has no port. In a class of its own, it leaves the rest of `forward` portable."""
        if not (step.code.startswith("call(") and OPS[step.kind].host):
            return step
        inner = replace(step, target=Value())
        return replace(self._call_of(title_of(step.kind), [inner], step.kind), target=step.target)

    def with_lists(self) -> list[Step]:
        """Blocks that follow each other as a Sequential or, if they take further inputs, as a loop."""
        runs: list[list[Step]] = []
        for place, step in enumerate(self.steps):
            last = self.steps[place - 1]
            is_chained = place and step.inputs[:1] == [last.target] and self._readers[step.inputs[0]] == [place]
            is_alike = is_chained and _is_call(step) and _is_call(last) and step.inputs[1:] == last.inputs[1:]
            if is_alike and not _starts_stage(last.held[0], step.held[0]):
                runs[-1].append(step)
                continue
            runs.append([step])
        return [run[0] if len(run) == 1 else _list_of(run) for run in runs]


def _is_call(step: Step) -> bool:
    return bool(step.held) and isinstance(step.held[0].content, Block)


def _inside(step: Step) -> list[Step]:
    return blocks_in(step.held[0].content)[0].steps if _is_call(step) else [step]


def _starts_stage(last: Held, held: Held) -> bool:
    """Whether the names put the two in different lists, as `layer1.2` and `layer2.0` do."""
    stages = [next((h.path[:n] for n, word in enumerate(h.path) if word.isdigit()), None) for h in (last, held)]
    return stages[0] != stages[1] and any(
        stage and held.path[: len(stage)] != last.path[: len(stage)] for stage in stages
    )


def _list_of(run: Sequence[Step]) -> Step:
    blocks = [block for step in run for block in blocks_in(step.held[0].content)]
    hint = "layers" if blocks[0].name == "TransformerLayer" else "blocks"
    path = common_path([step.held[0].path for step in run])
    held = [Held(hint, blocks, () if len(path) == 1 and len(path[0]) < 3 else path)]
    return Step("loop" if run[0].inputs[1:] else "list", run[0].code, run[0].inputs, held, run[-1].target)


def _name_projections(steps: Sequence[Step]) -> None:
    """Tell query, key and value by the operands of the two products that they lead to."""
    makers = {value: step for step in steps for value in step.results}
    products = [step for step in steps if step.kind == "matmul" and len(step.inputs) == 2]
    if len(products) != 2:
        return
    for value, role in zip([*products[0].inputs, products[1].inputs[1]], ("query", "key", "value")):
        step = makers.get(value)
        if step:
            step.role = role[0]
        while step and step.kind != "linear":
            step = makers.get(step.inputs[0]) if step.inputs else None
        if step:
            step.held[-1] = step.held[-1]._replace(hint=role if step.held[-1].hint == "linear" else "qkv")
    products[0].role = "scores"
    if steps[-1].kind == "linear":
        steps[-1].held[-1] = steps[-1].held[-1]._replace(hint="proj")


def _name_shortcut(steps: Sequence[Step]) -> None:
    """Of the two sides of the sum, the one with a single layer, if the other has more."""
    before: dict[Value, set[Step]] = {}  # The steps with weights that lead to each value.
    for step in steps:
        found = {each for value in step.inputs for each in before.get(value, ())}
        before |= dict.fromkeys(step.results, found | {step} if _has_weights(step) else found)
    join = next(step for step in reversed(steps) if step.kind == "add" and len(step.inputs) == 2)
    short, long = sorted((before.get(value, set()) for value in join.inputs), key=len)
    for step in short if len(short) == 1 < len(long) else ():
        step.held[0] = step.held[0]._replace(hint="shortcut")


def _fork_name(steps: Sequence[Step], fork: Value) -> str:
    join, kinds = steps[-1], Counter(step.kind for step in steps)
    if join.kind == "multiply":
        return "SqueezeExcite" if kinds["pool2d"] or kinds["mean"] else "Gate"
    if join.kind != "add":
        return "DenseBlock" if join.kind == "concat" and fork in join.inputs else "Branches"
    if kinds["attention"]:
        return "AttentionBlock"
    if kinds["feed_forward"] or (kinds["linear"] == 2 and not kinds["conv"] + kinds["unit"]):
        return "FeedForwardBlock"
    if fork not in join.inputs:
        return "ProjectionBlock" if kinds["conv"] + kinds["unit"] else "Branches"
    layers = [held.content for step in steps for inner in _inside(step) for held in inner.held]
    is_depthwise = any(isinstance(each, Conv2D) and each._groups == each._in_channels > 1 for each in layers)
    return ("InvertedResidual" if is_depthwise else "ResidualBlock") + "SE" * bool(kinds["se"])


def title_of(kind: str) -> str:
    return _TITLES.get(kind, kind.removesuffix("2d").title().replace("_", ""))


def _title(steps: Sequence[Step]) -> str:
    """As in `ConvBNReLU`."""
    words, kinds = [], [step.kind for step in steps]
    for step in steps:
        if step.kind in ("add", "multiply") and any(isinstance(held.content, Tensor) for held in step.held):
            words.append("Affine")
        elif step.kind == "relu6" and "multiply" in kinds and "scale" in kinds:  # Before it was an op of its own.
            words.append("Hardswish")
        elif step.kind not in {*_LAYOUT, "scale", "add", "multiply", "divide", "dropout"}:
            words.append(title_of(step.kind))
    # One word alone would be the name of a layer of Flax's.
    return "".join(dict.fromkeys(words)) + "Block" * (len(set(words)) < 2)
