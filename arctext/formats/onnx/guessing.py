"""Whether a stored operand of arithmetic is learned, where the exporter does not say. Its name is never asked.

It may be a bias, a scale or a class token, or else a mask, a table or a formula's number. A wrong guess changes what
is trained, and not the outputs.
"""

import math
from collections.abc import Container

import numpy as np

from arctext.formats.onnx.protos import Program, Step

_SAMPLE = 4096
_GUARD = 1e-4  # a positive term up to this only keeps a value away from zero
_FEW = 8  # so many numbers may be typed in as a parameter's first values


def looks_learned(array: np.ndarray, uses: list[tuple[Step, int]], is_state: bool, standardised: set[str]) -> bool:
    """`is_state` says that it is a parameter or a buffer. `standardised` is from `standardised_values`."""
    sample = array.flat[:_SAMPLE].astype(np.float64)
    if not np.isfinite(sample).all() or np.abs(sample).max() > 1e30:
        return False
    is_vector = sum(size > 1 for size in array.shape) <= 1
    is_fresh = np.isin(sample, (0, 1)).all()
    if is_vector and not is_fresh and all(step.outputs and step.outputs[0] in standardised for step, _ in uses):
        return False
    if array.size == 1:
        if is_state:
            return not (0 < sample[0] <= _GUARD and all(step.op in ("Add", "Max") for step, _ in uses))
        return array.ndim > 0 and not _is_formula_number(abs(sample[0]))
    if sample.min() == sample.max():  # a formula would have stored the number once
        is_affine = is_vector and all(step.op in ("Add", "Mul") for step, _ in uses)
        return is_state or is_affine or not any(array.strides)
    if _is_short(sample):
        return is_state and array.size <= _FEW and bool((sample % 1).any())
    return not (_is_sinusoid(sample) or _is_progression(sample))


def standardised_values(program: Program, layers: Container[int]) -> set[str]:
    """Both results of each (image - mean) / std that comes before any layer. `layers` has the ids of those steps."""
    after_layer: set[str] = set()
    centred: set[str] = set()
    found: set[str] = set()
    for step in program.steps:
        if id(step) in layers or not after_layer.isdisjoint(step.inputs):
            after_layer.update(filter(None, step.outputs))
        elif step.op == "Sub":
            centred.update(step.outputs)
        elif step.op == "Div" and not centred.isdisjoint(step.inputs[:1]):
            found.update(step.inputs[:1], step.outputs)
    return found


def _is_short(sample: np.ndarray) -> bool:
    """Trained numbers do not end early."""
    return np.allclose(sample, sample.round(3), rtol=2e-7, atol=0)


def _is_formula_number(size: float) -> bool:
    """A short number, or its root, inverse or logarithm, or such a multiple of π."""
    if not 1e-3 < size < 1e3:
        return True
    forms = [size, 1 / size, size**2, size**-2, math.exp(min(size, 20)), math.exp(min(1 / size, 20))]
    forms += [form * share for form in forms[:4] for share in (math.pi, 1 / math.pi)]
    is_typed = math.isclose(size, float(f"{size:.5g}"), rel_tol=6e-8)
    return is_typed or any(math.isclose(form, float(f"{form:.3g}"), rel_tol=3e-7) for form in forms)


def _is_sinusoid(sample: np.ndarray) -> bool:
    """Sines and cosines of positions come near to 1 without passing it, and start at exactly 0 or 1."""
    return bool(0.8 < np.abs(sample).max() <= 1 and np.isin(sample, (0, 1)).any())


def _is_progression(sample: np.ndarray) -> bool:
    """Evenly spaced values or logarithms, as frequencies are."""
    if len(sample) < 4:
        return False
    series = [sample, np.log(sample)] if sample.min() > 0 else [sample]
    return any(np.ptp(np.diff(values)) < 1e-3 * abs(np.diff(values).mean()) for values in series)
