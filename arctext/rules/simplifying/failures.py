"""A simplifying rule that fails does not fire, since the graph as it stands is right too."""

import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from arctext.errors import LimitError
from arctext.graph.rewrite import RuleSet

Operands = ParamSpec("Operands")
Result = TypeVar("Result")


def or_nothing(rule: Callable[Operands, Result]) -> Callable[Operands, Result | None]:
    def attempt(*args: Operands.args, **kwargs: Operands.kwargs) -> Result | None:
        try:
            return rule(*args, **kwargs)
        except LimitError:
            raise
        except Exception:
            logging.getLogger("arctext").debug("the rule %s failed", rule.__name__, exc_info=True)
            return None

    return attempt


def forgiving(rule_set: RuleSet) -> RuleSet:
    rules = {op: [or_nothing(rule) for rule in tried] for op, tried in rule_set.rules.items()}
    return RuleSet(rules, [[or_nothing(find) for find in stage] for stage in rule_set.stages])
