"""Just enough to write an ONNX graph as arithmetic."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fqi_jax._version import __version__

OPSETS, IR_VERSION = {"": 18, "ai.onnx.ml": 4}, 9


class Value:
    """The output of a node. `x.Tanh()` and `x.Gather(index, axis=1)` add ONNX's operators."""

    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __getattr__(self, operator: str) -> Any:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *others, **options: self.graph.node(operator, self, *others, **options)

    def __add__(self, other: Any) -> "Value":
        return self.Add(other)

    def __sub__(self, other: Any) -> "Value":
        return self.Sub(other)

    def __mul__(self, other: Any) -> "Value":
        return self.Mul(other)

    def __matmul__(self, other: Any) -> "Value":
        return self.MatMul(other)

    def to(self, dtype: Any) -> "Value":
        return self.Cast(to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, index: Any) -> "Value":
        return self.Gather(np.asarray(index, np.int64), axis=1)

    def rows_of(self, table: Any) -> "Value":
        return self.graph.node("Gather", table, self, axis=0)

    def with_axis(self, axis: int = -1) -> "Value":
        return self.Unsqueeze([axis])

    def position_in(self, keys: Sequence[Any] | np.ndarray) -> "Value":
        """Or -1."""
        return self.LabelEncoder(
            domain="ai.onnx.ml", keys_tensor=_tensor(keys),
            values_tensor=_tensor(np.arange(len(keys))), default_tensor=_tensor([-1]),
        )  # fmt: skip


class Graph:
    """Floats are float32, but for NumPy arrays of float64 that are wrapped in `exact`."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.reserved = set(reserved)
        self.names = (name for i in itertools.count() if (name := f"_{i}") not in self.reserved)

    def input(self, name: str, dtype: Any, *shape: int) -> Value:
        self.inputs.append(_described(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, *shape: int) -> None:
        while name in self.reserved:  # a state column has that name
            name += "_"
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_described(name, dtype, shape))

    def exact(self, array: Any) -> Value:
        self.constants.append(_tensor(array, name := next(self.names)))
        return Value(self, name)

    def node(self, operator: str, *inputs: Any, **options: Any) -> Value:
        def named(x: Any) -> str:
            if not isinstance(x, Value):
                kind = {"f": np.float32, "i": np.int64}.get(np.asarray(x).dtype.kind)
                x = self.exact(np.asarray(x, kind))
            return x.name

        names = list(map(named, inputs))
        self.nodes.append(helper.make_node(operator, names, [name := next(self.names)], **options))
        return Value(self, name)

    def joined(self, parts: Sequence[Value]) -> Value:
        return self.node("Concat", *parts, axis=1)

    def model(self, about: dict[str, str]) -> onnx.ModelProto:
        model = helper.make_model(
            helper.make_graph(self.nodes, "policy", self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            ir_version=IR_VERSION, producer_name="fqi-jax", producer_version=__version__,
        )  # fmt: skip
        helper.set_model_props(model, about)
        onnx.checker.check_model(model)
        return model


def _tensor(array: Any, name: str | None = None) -> onnx.TensorProto:
    array = np.asarray(array)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)


def _described(name: str, dtype: Any, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])
