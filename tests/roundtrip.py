"""The round-trip check that tests and the zoo run share."""

import torch

import arctext
from arctext.pytorch.capture.arguments import example_arguments
from arctext.pytorch.capture.results import result_form
from arctext.pytorch.state.model_state import ModelState
from arctext.pytorch.trials import random_arguments


def live_parameters(model, arguments, training=False):
    """How many learned values autograd can reach from the outputs: torch's own answer."""
    state = ModelState(model)
    args, kwargs = random_arguments(arguments, state.float_dtype)
    outputs = []
    keeping_no_activations = torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing)
    with state.borrowed(training), torch.enable_grad(), keeping_no_activations:
        state.apply_custom_modes(training)
        result_form(model(*args, **kwargs), outputs)
    leaves = {id(output): output for output in outputs if output.requires_grad and output.grad_fn is None}
    pending = [output.grad_fn for output in outputs if output.grad_fn]
    seen = set(pending)
    for function in pending:
        if hasattr(function, "variable"):
            leaves[id(function.variable)] = function.variable
        fresh = {earlier for earlier, _ in function.next_functions if earlier} - seen
        seen |= fresh
        pending += fresh
    return sum(leaf.numel() * (1 + leaf.is_complex()) for leaf in leaves.values())


def round_trip(model, example=None, *, input_size=None, kwargs=None, training=False, count=True):
    """Asserts equal outputs, the same text again and an equal live parameter count. Returns the verification."""
    result = arctext.verify(model, example, input_size=input_size, kwargs=kwargs, training=training)
    assert result.error <= 1e-4, f"the outputs differ by {result.error:.1e}"
    assert result.same_text, "the rebuilt module describes to another text"
    assert result, f"the gradients differ by {result.gradient_error}, or the outputs on {result.failed_on}"
    if count:
        arguments = example_arguments(example, input_size, kwargs, ModelState(model).float_dtype, model)
        expected = live_parameters(model, arguments.at_sizes(result.architecture.sizes), training)
        assert result.architecture.parameters == expected, (
            f"{result.architecture.parameters} parameters, not {expected}"
        )
    return result
