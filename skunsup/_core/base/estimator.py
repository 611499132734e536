"""What every estimator does around its own methods."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skunsup._core.data.value_range import LARGEST, is_in_range
from skunsup._core.parallel.threads import own_threads
from skunsup._core.simd.jit import require_jit
from skunsup._core.sklearn_private import validate_parameter_constraints

Method = TypeVar("Method", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that takes sparse input and keeps float32. It needs `_n_features_out`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the pickle gets its default."""
        super().__setstate__(_defaults(type(self).__init__) | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@functools.cache
def _defaults(function: Callable[..., None]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def public(cls: Class) -> Class:
    """Name the class as users import it, so that pickles survive when its file moves."""
    cls.__module__ = "skunsup"
    return cls


def fitting(method: Method) -> Method:
    """For methods that fit: check the parameters, and leave the old fit whole if this one fails.

    The method must replace fitted arrays, never write into them.
    """

    @functools.wraps(method)
    def fit(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        require_jit()  # A small fit may need no kernel, and would hide that a larger one fails.
        # To check the defaults too would take a third of a small fit.
        constraints, defaults = self._parameter_constraints, _defaults(type(self).__init__)
        parameters = {
            name: value
            for name, value in vars(self).items()
            if name in constraints and value is not defaults.get(name, ...)
        }
        if not get_config()["skip_parameter_validation"]:
            validate_parameter_constraints(constraints, parameters, type(self).__name__)
        before, threads = vars(self).copy(), own_threads()
        # Arithmetic on an np.uint8 wraps around, so the fit sees Python's integers.
        narrow = {name: v for name, v in parameters.items() if isinstance(v, np.integer)}
        self.__dict__.update({name: int(value) for name, value in narrow.items()})
        try:
            with threads:
                return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            threads.leave()
            raise
        finally:
            self.__dict__.update(narrow)

    return cast(Method, fit)


def require_fit(estimator: Estimator) -> None:
    if not hasattr(estimator, "n_features_in_"):
        check_is_fitted(estimator, "n_features_in_")  # For its error.


def fitted(method: Method) -> Method:
    """For methods that need a fitted estimator."""

    @functools.wraps(method)
    def serve(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        require_fit(self)
        threads = own_threads()
        try:
            with threads:
                return method(self, *args, **kwargs)
        except BaseException:
            threads.leave()
            raise

    return cast(Method, serve)


def check_unchanged(name: str, earlier: object, now: object) -> None:
    """For `partial_fit`: refuse a new value of a parameter that the earlier batches depend on."""
    if now != earlier:
        raise ValueError(
            f"{name} has changed since the last batch, from {earlier!r} to {now!r}. "
            "Set it back, or call fit to start again."
        )


def fitted_array(
    estimator: Estimator,
    name: str,
    shape: tuple[int | None, ...],
    *,
    finite: bool = False,
    non_negative: bool = False,
) -> NDArray:
    """A fitted attribute, checked because users may overwrite it and kernels trust its shape.

    None in `shape` is any length but 0. To check the values costs a pass over them.
    """
    array = np.asarray(getattr(estimator, name))
    fits = array.ndim == len(shape) and all(
        length > 0 if wanted is None else length == wanted
        for length, wanted in zip(array.shape, shape, strict=True)
    )
    if not fits:
        fault = f"of shape {array.shape} does not fit: it must be {shape}".replace("None", "any")
    elif array.dtype.kind not in "biuf":
        fault = f"must hold real numbers, not {array.dtype}"
    elif (finite or non_negative) and not is_in_range(array, 0 if non_negative else -LARGEST):
        fault = "must be finite and non-negative" if non_negative else "must be finite"
    else:
        return array
    raise ValueError(f"{name} {fault}. Assign such an array, or fit again.")
