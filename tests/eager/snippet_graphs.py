"""Evaluates a snippet as a graph. A rehearsal in dygraph collects the tensors that it is given, to be the inputs."""

import ast
import contextlib
import re

import snippets
from modes import mapped

from paddlejax._eager.graph_mode import building

MAKES_PARAMETERS = re.compile(r"set|paddle\.create_parameter|nn\.(utils|[A-Z])[\w.]*")


class GradientOf(int):
    """Stands for the gradient of the input at this position."""


class GraphInputs(snippets.Inputs):
    def __init__(self, paddle, feeds=(), shapes=()):
        super().__init__(paddle)
        self._feeds, self._shapes, self._is_outside = iter(feeds), iter(shapes), False
        self.given, self.shapes, self.losses = [], [], []

    def _fed(self, tensor):
        if self._is_outside:
            return tensor
        self.given.append(tensor.detach().clone())
        return next(self._feeds, tensor)

    def t(self, data, dtype=None):
        return self._fed(super().t(data, dtype))

    def outside(self, make):
        """What `make` gives in dygraph, where the layers of a converted model are made too."""
        outer, self._is_outside = self._is_outside, True
        try:
            with building(None):
                return make()
        finally:
            self._is_outside = outer

    def d(self, function, *inputs):
        start, inputs = len(self.given), list(map(self._fed, inputs))
        for each in self.given[start:] + inputs:
            each.stop_gradient = False
        result = function(*inputs)
        first = result[0] if isinstance(result, (list, tuple)) else result
        self.shapes.append(shape := next(self._shapes, first.shape))  # In a graph it may be unknown.
        self.losses.append((first * self.outside(lambda: self.u(*shape).astype(first.dtype))).sum())
        return result, [GradientOf(start + n) for n in range(len(inputs))]


class ParametersOutside(ast.NodeTransformer):
    def visit_Call(self, call):
        if MAKES_PARAMETERS.fullmatch(ast.unparse(call.func)):
            return ast.parse(f"outside(lambda: {ast.unparse(call)})", mode="eval").body
        return self.generic_visit(call)


def evaluate(paddle, line, run):
    """Like `snippets.evaluate`, by way of `run`."""
    line, rehearsal = ast.unparse(ParametersOutside().visit(ast.parse(line))), GraphInputs(paddle)
    with contextlib.suppress(Exception):  # The graph has to raise it again.
        snippets.evaluate(paddle, line, rehearsal)

    def function(*feeds):
        inputs = GraphInputs(paddle, feeds, rehearsal.shapes)
        return snippets.evaluate(paddle, line, inputs), inputs.losses

    value, losses = run(function, *rehearsal.given)
    if losses:
        paddle.autograd.backward(losses)
    return mapped(lambda x: rehearsal.given[x].grad if type(x) is GradientOf else x, value)
