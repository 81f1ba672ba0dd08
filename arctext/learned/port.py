"""`port`: carries one implementation's weights into another, matching them by structure.

Both models are reduced to what they compute at inference. If those texts are equal, so are the keys of their weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from arctext.analysis.diff import Diff, diff
from arctext.analysis.graphs import is_training_dropout
from arctext.errors import ArcTextError
from arctext.graph.rewrite import Builder, RuleSet
from arctext.learned.checkpoints import State, unwrapped
from arctext.learned.evaluation import assign, evaluate
from arctext.learned.expressions import held_tensors
from arctext.learned.slots import slot_weights
from arctext.ops import DETACH, DROPOUT, EMBEDDING, OUTPUT, STOCHASTIC_DEPTH, Node, forms
from arctext.pytorch.capture.arguments import Arguments, InputSize, example_arguments
from arctext.pytorch.capture.describe import BORROWING, Captured, capture
from arctext.pytorch.capture.state import ModelState
from arctext.pytorch.trials import TOLERANCE, holding, random_arguments, relative_error, run
from arctext.rules.apply import rewritten

Tensor = torch.Tensor
Values = dict[int, Tensor]  # for the id of a model's tensor, the values that it is to hold

_COUNTER = "num_batches_tracked"


class MismatchError(ArcTextError):
    """The two models are different networks. `diff` says how."""

    def __init__(self, diff: Diff) -> None:
        super().__init__(diff)
        self.diff = diff

    def __str__(self) -> str:
        return f"the two models are different networks, so the weights would compute something else:\n{self.diff}"


@dataclass(frozen=True)
class Ported:
    tensors: int  # how many were carried over
    error: float  # the largest difference in any output, relative to that output's largest value
    unused: tuple[str, ...]  # the source's learned tensors that reach no output, such as an auxiliary head's
    unfilled: tuple[str, ...]  # the target's, which keep their values


def port(
    source: nn.Module,
    target: nn.Module,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
) -> Ported:
    """Fills `target` with the weights of `source`, once their outputs are seen to agree. If not, nothing changes.

    The other arguments are those of `describe`; `training` takes in the auxiliary heads.
    """
    for model in source, target:
        if not isinstance(model, nn.Module):
            raise ArcTextError(f"port takes two instances of torch.nn.Module, not {type(model).__name__}")
    arguments = example_arguments(example, input_size, kwargs, ModelState(source).float_dtype)
    values, report = _carried(source, target, arguments, training, {})
    with torch.no_grad():
        for tensor, value in values:
            tensor.copy_(value)
    return report


def port_state(
    source: nn.Module, target: nn.Module, state: State, arguments: Arguments, training: bool = False
) -> tuple[State, Ported]:
    """The target's `state_dict` for a checkpoint of the source, which is loaded. Each tensor keeps its precision."""
    own = source.state_dict(keep_vars=True)
    state = unwrapped(state, own)
    _check_keys(state, own)
    source.load_state_dict(state, strict=False)
    exact = {id(own[key]): value for key, value in state.items()}
    pairs, report = _carried(source, target, arguments, training, exact)
    values = {id(tensor): value for tensor, value in pairs}
    return {key: values.get(id(x), x).detach() for key, x in target.state_dict(keep_vars=True).items()}, report


def _check_keys(state: State, own: State) -> None:
    given = {id(own[key]) for key in state if key in own}  # a tied weight may be saved under one of its names
    faults = [f"{key} is missing" for key, x in own.items() if id(x) not in given and not key.endswith(_COUNTER)]
    for key, value in state.items():
        if key not in own:
            faults += [] if key.endswith(_COUNTER) else [f"{key!r} is not in the model"]
        elif value.shape != own[key].shape:
            faults.append(f"{key} is {tuple(value.shape)}, not {tuple(own[key].shape)}")
        elif value.is_floating_point() != own[key].is_floating_point() or value.is_meta or value.is_sparse:
            faults.append(f"{key} is not a plain tensor of the model's kind of number")
    if faults:
        more = f" and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ArcTextError(f"the checkpoint does not fit the source: {', '.join(faults[:3])}{more}")
    for key in state.keys() - own.keys():
        del state[key]


def _carried(
    source: nn.Module, target: nn.Module, arguments: Arguments, training: bool, exact: Values
) -> tuple[list[tuple[Tensor, Tensor]], Ported]:
    """Each of the target's tensors with its new values, verified. `exact` overrides what the source holds."""
    with BORROWING:
        ours, theirs = _at_inference(source, target, arguments, training)
        assigned: dict[Tensor, Tensor] = {}
        twins = {}
        for giving, taking in zip(slot_weights(ours).values(), slot_weights(theirs).values(), strict=True):
            assign(taking, evaluate(giving, lambda tensor: exact.get(id(tensor), tensor).detach()).clone(), assigned)
            twins[id(held_tensors(taking)[0])] = held_tensors(giving)[0]
        pairs = list(assigned.items())
        error = _verified(source, target, arguments, training, exact, {id(held): value for held, value in pairs})
    unused, unfilled = _learned_except(source, {*map(id, twins.values())}), _learned_except(target, {*twins})
    return pairs + _counters(source, target, twins), Ported(len(pairs), error, unused, unfilled)


def _at_inference(source: nn.Module, target: nn.Module, arguments: Arguments, training: bool) -> list[Captured]:
    described = []
    for model in source, target:
        if ModelState(model).is_lazy:
            raise ArcTextError("a lazy layer has no weights yet: run the model once first")
        described.append(capture(model, arguments.args, kwargs=arguments.kwargs, training=training))
    if described[0].architecture == described[1].architecture:
        return described
    rules = RuleSet.from_table([(_inference_only, [DROPOUT, STOCHASTIC_DEPTH, DETACH, EMBEDDING, OUTPUT])])
    ours, theirs = (rewritten(arch, rules, weights) for arch, weights in described)
    if ours != theirs:
        for node in *ours.nodes, *theirs.nodes:
            node.unit = (node.origin.node or node).unit  # so that the diff gives the ids of the models' own texts
        raise MismatchError(diff(ours, theirs))
    return [Captured(ours, described[0].weights), Captured(theirs, described[1].weights)]


def _inference_only(build: Builder, node: Node) -> Node | None:
    """Dropout(x) -> x and Detach(x) -> x. An embedding's padding index and the containers around the outputs go too."""
    if is_training_dropout(node) or node.op is DETACH:
        return node.inputs[0]
    if node.op is EMBEDDING:
        return build.replace(node, padding_index=None)
    if node.op is OUTPUT:
        tensors = (forms.TENSOR,) * len(node.inputs)
        form = forms.Container("(", (), tensors) if len(tensors) > 1 else forms.TENSOR
        return build.replace(node, form=forms.form_text(form))
    return None


def _verified(
    source: nn.Module, target: nn.Module, arguments: Arguments, training: bool, ours: Values, theirs: Values
) -> float:
    for dtype in torch.float32, torch.float64:  # a deep network can magnify float32's rounding past the tolerance
        results: list[list[Tensor]] = [[], []]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            inputs = random_arguments(arguments, dtype)
            for model, values, tensors in zip((source, target), (ours, theirs), results):
                with holding(model, dtype):
                    for tensor in (*model.parameters(), *model.buffers()):
                        tensor.data.copy_(values.get(id(tensor), tensor.data))
                    tensors += run(model, inputs, training)
        if (error := relative_error(results[0], results[1])) <= TOLERANCE:
            return error
    raise ArcTextError(f"the models have one structure, but with the same weights their outputs differ by {error:.1e}")


def _learned_except(model: nn.Module, reached: set[int]) -> tuple[str, ...]:
    return tuple(name for key, name in ModelState(model).tensor_names.items() if key not in reached)


def _counters(source: nn.Module, target: nn.Module, twins: Values) -> list[tuple[Tensor, Tensor]]:
    """Each norm's count of batches, which sets its momentum if it has none."""
    ours, theirs = (
        {id(m._buffers.get("running_mean")): x for m in model.modules() if (x := m._buffers.get(_COUNTER)) is not None}
        for model in (source, target)
    )
    return [(x, ours[id(twins[key])].clone()) for key, x in theirs.items() if key in twins and id(twins[key]) in ours]
