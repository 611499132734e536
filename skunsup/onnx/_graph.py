"""Write ONNX nodes as calls on tensors' names. All the arithmetic is in float64."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from skl2onnx.common._container import ModelComponentContainer
from skl2onnx.common._topology import Scope, Variable
from skl2onnx.common.data_types import guess_proto_type

_OLDEST_OPSET = 13
_AXES_ARE_INPUTS = 18  # From this opset on.


class Graph:
    def __init__(self, scope: Scope, container: ModelComponentContainer) -> None:
        if container.target_opset < _OLDEST_OPSET:
            raise ValueError(
                f"target_opset={container.target_opset} is too old for skunsup's estimators. "
                f"Set it to {_OLDEST_OPSET} or later."
            )
        self._scope, self._container = scope, container

    def node(self, op_type: str, *inputs: str | ArrayLike, **attributes: object) -> str:
        """Add a node, and return the name of its output. Inputs are names or constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self._name(op_type.lower())
        self._container.add_node(op_type, names, output, name=output, **attributes)
        return output

    def read(self, variables: list[Variable]) -> str:
        """The variables side by side. A row with NaN or infinity becomes all NaN."""
        parts = [self.node("Cast", each.onnx_name, to=TensorProto.DOUBLE) for each in variables]
        table = self.node("Concat", *parts, axis=1)
        return self.node("Add", table, self._zero_if_finite(table, keepdims=1))

    def write(self, tensor: str, variable: Variable) -> None:
        name, to = variable.onnx_name, guess_proto_type(variable.type)
        self._container.add_node("Cast", tensor, name, name=self._name("write"), to=to)

    def reduce_rows(self, op_type: str, table: str, keepdims: int = 1) -> str:
        if self._container.target_opset < _AXES_ARE_INPUTS:
            return self.node(op_type, table, axes=[1], keepdims=keepdims)
        return self.node(op_type, table, [1], keepdims=keepdims)

    def cheapest(self, costs: str) -> str:
        """The column of each row's least cost: the first in a tie, and -1 unless all are finite."""
        is_finite = self.node("Less", self._zero_if_finite(costs, keepdims=0), 1.0)
        return self.node("Where", is_finite, self.node("ArgMin", costs, axis=1, keepdims=0), -1)

    def scan_centres(self, X: str, centres: NDArray, factors: NDArray) -> str:
        """|(x - centre) @ factor|^2 for each row and centre. A factor may be only its diagonal.

        The graph loops over the centres, since all the differences would take too much memory.
        """
        names = "rows", "centre", "factor", "same_rows", "differences", "z", "ones", "z2", "sums"
        rows, centre, factor, same_rows, differences, z, ones, z2, sums = map(self._name, names)
        nodes = [
            helper.make_node("Identity", [rows], [same_rows]),
            helper.make_node("Sub", [rows, centre], [differences]),
            helper.make_node("MatMul" if factors.ndim == 3 else "Mul", [differences, factor], [z]),
            helper.make_node("Mul", [z, z], [z2]),
            helper.make_node("MatMul", [z2, ones], [sums]),
        ]
        body = helper.make_graph(
            nodes,
            self._name("for_each_centre"),
            [_doubles(rows, 2), _doubles(centre, 1), _doubles(factor, factors.ndim - 1)],
            [_doubles(same_rows, 2), _doubles(sums, 1)],
            [numpy_helper.from_array(np.ones(centres.shape[1]), ones)],
        )
        inputs = [X, self._constant(centres), self._constant(factors)]
        outputs = [self._name("last_rows"), self._name("by_centre")]
        self._container.add_node("Scan", inputs, outputs, body=body, num_scan_inputs=2)
        return self.node("Transpose", outputs[1], perm=[1, 0])

    def _zero_if_finite(self, table: str, keepdims: int) -> str:
        """For each row, 0 or NaN."""
        return self.reduce_rows("ReduceSumSquare", self.node("Sub", table, table), keepdims)

    def _constant(self, value: ArrayLike) -> str:
        array, name = np.asarray(value), self._name("constant")
        tensor = numpy_helper.from_array(array.astype(float if array.dtype.kind == "f" else "i8"))
        self._container.add_initializer(name, tensor.data_type, None, tensor)
        return name

    def _name(self, stem: str) -> str:
        return self._scope.get_unique_variable_name(stem)


def _doubles(name: str, ndim: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None] * ndim)
