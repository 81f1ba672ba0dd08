"""The check that a simplified text, with its weights, is still the model."""

import torch

from arctext.pytorch.capture.arguments import example_arguments
from arctext.pytorch.verify import verify_simplified


def check_simplified(model, example=None, *, input_size=None, kwargs=None, inference=False):
    """Asserts the model's outputs on perturbed weights, and that simplifying again changes nothing."""
    result = verify_simplified(model, example_arguments(example, input_size, kwargs, torch.float32), inference)
    assert result.error <= 1e-4, f"the outputs differ by {result.error:.1e}"
    assert result.same_text, "simplifying again changes the text"
    return result.architecture
