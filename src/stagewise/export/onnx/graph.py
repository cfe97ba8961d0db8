"""Writing an ONNX graph as arithmetic on named tensors."""

import importlib.metadata
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

ML = "ai.onnx.ml"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10  # the first with those opsets; a later one would shut out older runtimes


def _operator(name: str) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda tensor, other: tensor.apply(name, other)


@dataclass(frozen=True)
class Tensor:
    """A Python float on the right of an operator is a double, and an int is an int64."""

    graph: "Graph"
    name: str

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")  # on integers it rounds towards zero
    __mod__ = _operator("Mod")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")

    def __floordiv__(self, other: int) -> "Tensor":
        return (self - self % other) / other

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def cast(self, dtype: type) -> "Tensor":
        return self.apply("Cast", to=_element_type(dtype))

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def columns(self, positions: Any) -> "Tensor":
        return self.apply("Gather", positions, axis=1)

    def sorted_rows(self) -> list["Tensor"]:
        """Each row in rising order, and the columns that its entries came from."""
        padded = self.apply("Pad", [0, 0, 1, 0])  # TopK of no rows crashes older runtimes
        both = self.graph.nodes(2, "TopK", padded, self.apply("Shape", start=1), axis=1, largest=0)
        return [each.apply("Slice", [0], [-1]) for each in both]

    def take_from(self, table: np.ndarray) -> "Tensor":
        """`table[self]`."""
        return self.graph.node("Gather", table, self)

    def count_reached(self, rising: np.ndarray) -> "Tensor":
        """How many of these integers are at most each value, by binary search."""
        n_bits = len(rising).bit_length()
        padded, count = np.pad(rising, (1, 2**n_bits - 1 - len(rising)), "edge"), self * 0
        for bit in reversed(range(n_bits)):
            further = count + 2**bit
            count = (self >= further.take_from(padded)).where(further, count)
        return count.apply("Min", len(rising))

    def position_in(self, keys: np.ndarray) -> "Tensor":
        """Counted from 1, so that 0 stands for a value that is not among the keys."""
        positions = {"values_tensor": np.arange(1, len(keys) + 1), "default_tensor": np.array([0])}
        return self.apply("LabelEncoder", domain=ML, keys_tensor=keys, **positions)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._names = {""}
        self._numbers = itertools.count()

    def input(self, name: str, dtype: type, *widths: int) -> Tensor:
        """A name that is taken gets underscores, so declare the user's columns first."""
        name = self._unique_name(name)
        self._inputs.append(_describe(name, dtype, widths))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: Any, *widths: int) -> None:
        name = self._unique_name(name)
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_describe(name, dtype, widths))

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        return self.nodes(1, operator, *operands, **attributes)[0]

    def nodes(self, count: int, operator: str, *operands: Any, **attributes: Any) -> list[Tensor]:
        """The results of an operator that has several."""
        inputs = [self._tensor(operand).name for operand in operands]
        outputs = [self._unique_name(f"{operator}{next(self._numbers)}") for _ in range(count)]
        settings: dict[str, Any] = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        self._nodes.append(helper.make_node(operator, inputs, outputs, **settings))
        return [Tensor(self, name) for name in outputs]

    def hstack(self, *matrices: Tensor) -> Tensor:
        return self.node("Concat", *matrices, axis=1)

    def finish(self) -> ModelProto:
        graph = helper.make_graph(
            self._nodes, "stagewise", self._inputs, self._outputs, self._constants
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*entry) for entry in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="stagewise",
            producer_version=importlib.metadata.version("stagewise"),
        )

    def _tensor(self, operand: Any) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        name = self._unique_name(f"constant{next(self._numbers)}")
        self._constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return Tensor(self, name)

    def _unique_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe(name: str, dtype: Any, widths: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *widths])
