"""Export to ONNX. Importing this module registers our converters with ``skl2onnx``.

:func:`skl2onnx.to_onnx` then takes :class:`~skunsup.DeflationPCA`,
:class:`~skunsup.FastICAEstimator`, :class:`~skunsup.LloydKMeans` and
:class:`~skunsup.MixtureClustering`, alone or anywhere in a Pipeline. The graph does not estimate
missing values: a row with NaN or infinity gets NaN, and the label -1. Read more in
:ref:`With other tools <onnx>`.
"""

try:
    from skunsup.onnx._registration import register
except ImportError as error:
    raise ImportError(
        f"skunsup.onnx needs skl2onnx, and a scikit-learn that it supports ({error}). "
        "They come with the extra skunsup[onnx]: pip install skl2onnx 'scikit-learn<1.10'"
    ) from error

register()
