"""Trace functions of tensors into ONNX, and join them with loops."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .assembly import OPSET

#: A sum over at most this many slices is spelled out.
_SHORT_AXIS = 4
#: The size of an open axis while it is traced. A small one would pass for a constant.
_EXAMPLE_SIZE = 61
_CALL = "Call"


@dataclass(frozen=True)
class Symbol:
    """A tensor of the graph. None in its shape marks an open axis, as of the rows."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | None, ...]

    def example(self) -> Tensor:
        """Return zeros that could be its value."""
        shape = [_EXAMPLE_SIZE if size is None else size for size in self.shape]
        return torch.zeros(shape, dtype=self.dtype)

    def declared(self) -> onnx.ValueInfoProto:
        """Describe it as an input or output of a graph."""
        kind = helper.np_dtype_to_tensor_dtype(self.example().numpy().dtype)
        return helper.make_tensor_value_info(self.name, kind, self.shape)


def _map(function: Callable[[Any, str], Any], tree: Any, field: str = "") -> Any:
    """Apply a function to each leaf of nested tuples and dicts, and to its name."""
    if isinstance(tree, dict):
        return {key: _map(function, part, key) for key, part in tree.items()}
    if hasattr(tree, "_asdict"):
        return type(tree)(**_map(function, tree._asdict()))
    if isinstance(tree, tuple):
        return tuple(_map(function, part) for part in tree)
    return function(tree, field)


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _map(lambda leaf, _: found.append(leaf), tree)
    return found


def _names(tree: Any) -> list[str]:
    return [symbol.name for symbol in _leaves(tree)]


class Tracer(nn.Module):
    """Records calls on symbols, which come alone or in nested tuples and dicts.

    The exporter takes a second to start, so all the functions go through it together,
    and each only once, however often it is called.
    """

    def __init__(self, prefix: str, uniform_noise: Tensor | None) -> None:
        super().__init__()
        self.names = (f"{prefix}{number}" for number in count())
        self.in_doubles = _InDoubles(uniform_noise)
        self.nodes: list[onnx.NodeProto] = []
        #: Each function's parameters and results.
        self.signatures: dict[Callable[..., Any], tuple[Any, Any]] = {}

    def _renamed(self, symbols: Any) -> Any:
        return _map(lambda symbol, _: replace(symbol, name=next(self.names)), symbols)

    def symbol(self, example: Tensor, field: str = "") -> Symbol:
        """Return a new symbol for any number of rows like these."""
        # A `Conditional` gains a direction in each turn of a loop.
        n_open = 2 if field == "directions" else 1
        shape = (*[None] * n_open, *example.shape[n_open:])
        return Symbol(next(self.names), example.dtype, shape)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Apply a function whose tensors all have rows first."""
        if function not in self.signatures:
            found = function(*_map(lambda symbol, _: symbol.example(), arguments))
            self.signatures[function] = (
                self._renamed(arguments),
                _map(self.symbol, found),
            )
        results = self._renamed(self.signatures[function][1])
        place = [*self.signatures].index(function)
        self.nodes.append(
            helper.make_node(_CALL, _names(arguments), _names(results), place=place)
        )
        return results

    def loop(self, step: Callable[[Any], Any], state: Any) -> Any:
        """Replace `state` by `step(state)`, until its `active` has no rows."""

        def goes_on(state: Any) -> Symbol:
            size, flag = next(self.names), Symbol(next(self.names), torch.bool, ())
            self.nodes.append(helper.make_node("Size", [state.active.name], [size]))
            self.nodes.append(
                helper.make_node("Cast", [size], [flag.name], to=onnx.TensorProto.BOOL)
            )
            return flag

        begins, outer, self.nodes = goes_on(state), self.nodes, []
        inputs = self._renamed((Symbol("", torch.int64, ()), begins, state))
        after = step(inputs[2])
        body, self.nodes = self._graph(inputs, (goes_on(after), after)), outer
        last = self._renamed(state)
        outer.append(
            helper.make_node(
                "Loop", ["", *_names((begins, state))], _names(last), body=body
            )
        )
        return last

    def _graph(self, inputs: Any, outputs: Any) -> onnx.GraphProto:
        ins, outs = ([s.declared() for s in _leaves(v)] for v in (inputs, outputs))
        return helper.make_graph(self.nodes, next(self.names), ins, outs)

    def finish(self, inputs: Any, outputs: Any) -> onnx.GraphProto:
        """Return the graph of the calls so far, between these symbols."""
        graph, traced = self._graph(inputs, outputs), self._export()
        shared = {constant.name: next(self.names) for constant in traced.initializer}
        for constant in traced.initializer:
            graph.initializer.append(
                onnx.numpy_helper.from_array(
                    onnx.numpy_helper.to_array(constant), shared[constant.name]
                )
            )
        self._expand(graph, traced, shared | {"": ""})
        return graph

    def forward(self, examples: list[Tensor]) -> list[Tensor]:
        """Apply each function to its own parameters, side by side."""
        left = iter(examples)
        with self.in_doubles:
            found = tuple(
                function(*_map(lambda *_: next(left), parameters))
                for function, (parameters, _) in self.signatures.items()
            )
        return [tensor.clone() for tensor in _leaves(found)]

    def _export(self) -> onnx.GraphProto:
        parameters, results = zip(*self.signatures.values(), strict=True)
        symbols, auto = _leaves(parameters), torch.export.Dim.AUTO
        shapes = [dict.fromkeys(range(s.shape.count(None)), auto) for s in symbols]
        with _quiet():
            program = torch.export.export(
                self.eval(),
                # As one list, since torch 2.9 misnames starred arguments in its guards.
                ([symbol.example() for symbol in symbols],),
                dynamic_shapes=(shapes,),
                strict=False,
            )
            exported = torch.onnx.export(
                program,
                input_names=_names(parameters),
                output_names=_names(results),
                opset_version=OPSET,
                dynamo=True,
                optimize=True,
                verbose=False,
            )
        assert exported is not None
        return exported.model_proto.graph

    def _expand(
        self, graph: onnx.GraphProto, traced: onnx.GraphProto, shared: dict[str, str]
    ) -> None:
        """Replace each call by a copy of the traced nodes that its results need."""
        nodes = []
        for node in graph.node:
            if node.op_type == "Loop":
                self._expand(node.attribute[0].g, traced, shared)
            if node.op_type != _CALL:
                nodes.append(node)
                continue
            parameters, results = [*self.signatures.values()][node.attribute[0].i]
            needed, own = set(_names(results)), []
            for each in reversed(traced.node):
                if needed.intersection(each.output):
                    needed.update(each.input)
                    own.append(each)
            names = {name: next(self.names) for each in own for name in each.output}
            names |= zip(
                _names((parameters, results)), [*node.input, *node.output], strict=True
            )
            names |= shared
            # This drops the exporter's notes, which hold the paths of the user's files.
            for each in reversed(own):
                ins, outs = ([names[n] for n in v] for v in (each.input, each.output))
                nodes.append(helper.make_node(each.op_type, ins, outs))
                nodes[-1].attribute.extend(each.attribute)
        graph.ClearField("node")
        graph.node.extend(nodes)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's remarks on torchvision, its optimiser and deprecations."""
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


class _InDoubles(TorchFunctionMode):
    """Respell the functions that onnxruntime lacks in float64, or does badly."""

    def __init__(self, uniform_noise: Tensor | None) -> None:
        super().__init__()
        self.spellings: dict[Any, Callable[..., Any]] = {
            F.softplus: lambda x: x.relu() + ((-x.abs()).exp() + 1).log(),
            Tensor.matmul: _matmul,
            Tensor.mean: _mean,
            Tensor.sum: _sum,
            torch.sigmoid: lambda x: ((-x).exp() + 1).reciprocal(),
            # The gates' fixed noise is all that it is applied to.
            torch.special.ndtr: lambda noise: uniform_noise,
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args = map(_exact, args)
        kwargs = {k: _exact(v) for k, v in (kwargs or {}).items()}
        return self.spellings.get(func, func)(*args, **kwargs)


def _exact(argument: Any) -> Any:
    """Make a tensor of a bare number that the exporter would round to 32 bits."""
    if isinstance(argument, float) and float(np.float32(argument)) != argument:
        return torch.tensor([argument], dtype=torch.float64)
    return argument


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """Do without the empty tensors of a model with no context, which ONNX misreads."""
    return a @ b if a.shape[-1] else a.new_zeros(*a.shape[:-1], b.shape[-1])


def _sum(x: Tensor, dim: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """Add a short axis slice by slice: a reduction is slow for a few rows."""
    x = x.long() if x.dtype == torch.bool else x
    for axis in sorted((dim,) if isinstance(dim, int) else dim, reverse=True):
        if 0 < x.shape[axis] <= _SHORT_AXIS:
            x = reduce(torch.add, x.split(1, axis) if x.shape[axis] > 1 else [x])
        else:
            x = torch.sum(x, axis, keepdim=True)
    return x if keepdim else x.squeeze(dim)


def _mean(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    total = _sum(x, dim, keepdim)
    return total if x.shape[dim] == 1 else total / x.shape[dim]
