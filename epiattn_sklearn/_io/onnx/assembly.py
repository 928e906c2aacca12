"""Put the inputs, the traced network and the decision together in one ONNX graph."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .feeds import Feed

OPSET = 18
_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 4
#: The oldest that these operator sets allow, so that older runtimes open the file.
_IR_VERSION = 9


class Graph:
    """A graph under construction. Methods take and return the names of tensors."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.feeds = feeds
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        # Inputs share one name space with everything else.
        self.prefix = "_"
        while any(feed.name.startswith(self.prefix) for feed in feeds):
            self.prefix += "_"
        self._names = (f"{self.prefix}{number}" for number in count())

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Apply an operator. An input that is no name becomes a constant."""
        names = [v if isinstance(v, str) else self._constant(v) for v in inputs]
        output = next(self._names)
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def values(self) -> str:
        """Return the inputs as the model's values, (rows, used columns)."""
        columns = [self.add("Unsqueeze", self._encode(f), [1]) for f in self.feeds]
        return self.add("Concat", *columns, axis=1)

    def _encode(self, feed: Feed) -> str:
        if feed.keys is None or feed.values is None:
            return feed.name
        found = self.add(
            "LabelEncoder",
            feed.name,
            domain=_ML_DOMAIN,
            keys_tensor=numpy_helper.from_array(feed.keys),
            values_tensor=numpy_helper.from_array(feed.values),
            default_tensor=numpy_helper.from_array(np.array([feed.otherwise])),
        )
        if feed.is_text:
            return found
        # Not every runtime finds NaN among the keys.
        return self.add("Where", self.add("IsNaN", feed.name), feed.name, found)

    def in_batches(
        self, body: onnx.GraphProto, values: str, batch_rows: int
    ) -> list[str]:
        """Apply a graph to at most `batch_rows` rows at a time, and return its outputs.

        All at once, a large batch would take gigabytes and miss the processor's cache.
        """
        n_rows = self.add("Shape", values, end=1)
        last = self.add("Sub", self.add("Max", n_rows, [1]), [1])
        n_batches = self.add("Add", self.add("Div", last, [batch_rows]), [1])
        size = self.add("Add", self.add("Div", last, n_batches), [1])
        n_padded = self.add("Mul", n_batches, size)
        pads = self.add(
            "Concat", [0, 0], self.add("Sub", n_padded, n_rows), [0], axis=0
        )
        shape = self.add("Concat", n_batches, size, [len(self.feeds)], axis=0)
        pieces = self.add("Reshape", self.add("Pad", values, pads), shape)

        stacks = [next(self._names) for _ in body.output]
        self.nodes.append(
            helper.make_node("Scan", [pieces], stacks, body=body, num_scan_inputs=1)
        )
        found = []
        for output, stack in zip(body.output, stacks, strict=True):
            each = [size.dim_value for size in output.type.tensor_type.shape.dim[1:]]
            whole = self.add("Reshape", stack, [-1, *each])
            found.append(self.add("Slice", whole, [0], n_rows))
        return found

    def give(self, name: str, tensor: str, dtype: Any, *shape: int) -> None:
        """Make a tensor an output, of shape (rows, *shape)."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def finish(self, name: str, **fields: Any) -> onnx.ModelProto:
        """Return the model, with these fields."""
        kinds = {True: TensorProto.STRING, False: TensorProto.DOUBLE}
        inputs = [
            helper.make_tensor_value_info(feed.name, kinds[feed.is_text], ["rows"])
            for feed in self.feeds
        ]
        graph = helper.make_graph(
            self.nodes, name, inputs, self.outputs, self.constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == _ML_DOMAIN for node in self.nodes):
            opsets.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, **fields
        )
