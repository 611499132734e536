"""Tell skl2onnx of our estimators' inputs and outputs."""

from collections.abc import Callable
from typing import Any

from skl2onnx import update_registered_converter
from skl2onnx.common._container import ModelComponentContainer
from skl2onnx.common._topology import Operator, Scope, Variable
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, Int64TensorType

from skunsup import DeflationPCA, FastICAEstimator, LloydKMeans, MixtureClustering
from skunsup._core.base.estimator import Estimator, require_fit
from skunsup.onnx import _converters
from skunsup.onnx._graph import Graph

_CONVERTERS: dict[type, Callable[..., _converters.Results]] = {
    DeflationPCA: _converters.pca,
    FastICAEstimator: _converters.ica,
    LloydKMeans: _converters.kmeans,
    MixtureClustering: _converters.mixture,
}


def register() -> None:
    for cls in _CONVERTERS:
        options = {"score_samples": [True, False]} if cls is MixtureClustering else None
        update_registered_converter(
            cls, _alias(cls), _set_shape, _convert, parser=_parse, options=options
        )


def _alias(cls: type) -> str:
    return f"Skunsup{cls.__name__}"


def _parse(
    scope: Scope, model: Estimator, inputs: list[Variable], custom_parsers: Any = None
) -> list[Variable]:
    """Only `transform` is declared, since skl2onnx hands every output to a Pipeline's next step."""
    require_fit(model)
    operator = scope.declare_local_operator(_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("variable", _float_type(inputs)()))
    return list(operator.outputs)


def _float_type(inputs: list[Variable]) -> type:
    is_single = all(isinstance(each.type, FloatTensorType) for each in inputs)
    return FloatTensorType if is_single else DoubleTensorType


def _set_shape(operator: Operator) -> None:
    model, shapes = operator.raw_operator, [each.type.shape for each in operator.inputs]
    widths = [shape[1] if len(shape) == 2 else 0 for shape in shapes]
    if None not in widths and sum(widths) != model.n_features_in_:
        raise ValueError(
            f"{type(model).__name__} was fitted on {model.n_features_in_} features, but its inputs "
            f"have the shapes {shapes}. Give to_onnx a table like the one that it was fitted on."
        )
    operator.outputs[0].type.shape = [shapes[0][0], model._n_features_out]


def _convert(scope: Scope, operator: Operator, container: ModelComponentContainer) -> None:
    graph, model, output = Graph(scope, container), operator.raw_operator, operator.outputs[0]
    results = _CONVERTERS[type(model)](graph, graph.read(_in_fitted_order(operator)), model)
    graph.write(results.transform, output)
    if not (output.is_leaf and results.predict):
        return
    # A clusterer that ends the graph has the outputs of its counterpart in scikit-learn.
    output.init_status(is_leaf=False)
    floats, (n_rows, n_clusters) = type(output.type), output.type.shape
    name = "probabilities" if results.score_samples else "scores"
    outputs = [
        ("label", results.predict, Int64TensorType([n_rows])),
        (name, results.transform, floats([n_rows, n_clusters])),
    ]
    if results.score_samples and container.get_options(model, {}).get("score_samples"):
        outputs.append(("score_samples", results.score_samples, floats([n_rows])))
    for name, tensor, kind in outputs:
        variable = scope.declare_local_variable(name, kind)
        variable.init_status(is_leaf=True)
        graph.write(tensor, variable)


def _in_fitted_order(operator: Operator) -> list[Variable]:
    """A frame's columns are an input each, and are matched by name."""
    inputs, names = list(operator.inputs), getattr(operator.raw_operator, "feature_names_in_", ())
    by_name = {each.raw_name: each for each in inputs}
    if len(inputs) == 1 or len(names) == 0 or not all(each.is_root for each in inputs):
        return inputs
    if missing := [name for name in names if name not in by_name]:
        raise ValueError(
            f"The model was fitted on the columns {missing}, but the inputs are {list(by_name)}. "
            "Give to_onnx a frame with the fitted columns, or one array."
        )
    return [by_name[name] for name in names]
