"""What every estimator does around its own methods."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skunsup._core.parallel.threads import own_threads
from skunsup._core.sklearn_private import validate_parameter_constraints

Method = TypeVar("Method", bound=Callable[..., Any])


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that takes sparse input and keeps float32. It needs `_n_features_out`."""

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        # A search reads the signature several times for each fit, which is dearer than a small one.
        return super()._get_param_names()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def public(cls: Any) -> Any:
    """Name the class as users import it, so that pickles survive when its file moves."""
    cls.__module__ = "skunsup"
    return cls


def fitting(method: Method) -> Method:
    """For methods that fit: check the parameters, and leave the old fit whole if this one fails.

    The method must replace fitted arrays, never write into them.
    """

    @functools.wraps(method)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not get_config()["skip_parameter_validation"]:
            _check_parameters(self)
        before, threads = vars(self).copy(), own_threads()
        # For the length of the fit they are Python's, since arithmetic on an np.uint8 wraps around.
        narrow = {
            k: before[k]
            for k in self._parameter_constraints
            if isinstance(before.get(k), np.integer)
        }
        vars(self).update({name: int(value) for name, value in narrow.items()})
        try:
            with threads:
                return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            threads.leave()
            raise
        finally:
            vars(self).update(narrow)

    return cast(Method, fit)


def _check_parameters(estimator: Any) -> None:
    """As `_validate_params`, which would be a tenth of a small fit if it did not remember."""
    for name, value in vars(estimator).items():
        if name in estimator._parameter_constraints:
            is_simple = value is None or type(value) in (bool, int, float, str)
            check: Any = _check_simple if is_simple else _check_parameter
            check(type(estimator), name, value)


def _check_parameter(cls: Any, name: str, value: Any) -> None:
    validate_parameter_constraints(cls._parameter_constraints, {name: value}, cls.__name__)


_check_simple = functools.lru_cache(maxsize=1024, typed=True)(_check_parameter)


def require_fit(estimator: Any) -> None:
    if not hasattr(estimator, "n_features_in_"):
        check_is_fitted(estimator, "n_features_in_")


def fitted(method: Method) -> Method:
    """For methods that need a fitted estimator."""

    @functools.wraps(method)
    def serve(self: Any, *args: Any, **kwargs: Any) -> Any:
        require_fit(self)
        threads = own_threads()
        try:
            with threads:
                return method(self, *args, **kwargs)
        except BaseException:
            threads.leave()
            raise

    return cast(Method, serve)
