"""Finds the model in a file that has been run: an instance, or else the one class or factory that no other uses."""

import ast
from collections import Counter
from typing import Any, NamedTuple

from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.model_file import ModelFile
from arctext.loading.script.guards import guarded
from arctext.loading.script.libraries import is_loss, is_named_like_a_loss
from arctext.loading.script.skips import Skip
from arctext.loading.script.state import MadeModule
from arctext.loading.script.stopping import Stopped
from arctext.loading.script.syntax_trees import (
    USUAL_NAMES,
    assigned_names,
    calls_in,
    is_main_block,
    look_up,
    names_in,
    plain_name,
)
from arctext.loading.signatures import required_parameters


class Choice(NamedTuple):
    expression: ast.expr
    reason: str


def choose_model(file: ModelFile) -> Choice:
    return _Chooser(file).choose()


def passed_over_as_losses(file: ModelFile, model: nn.Module) -> list[str]:
    """The classes that were no candidates only because of their names."""
    named = [look_up(call.func, file.scope) for call in calls_in(file.tree)]
    defined = [file.scope[name] for name in file.model_definitions()]
    made = map(type, file.script.modules_made)
    classes = set(filter(is_named_like_a_loss, (*named, *defined, *made)))
    classes -= set(map(type, model.modules()))
    return sorted({cls.__name__ for cls in classes})


class _Chooser:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.script = file, file.script
        self.definitions = file.model_definitions()
        self.uses = {name: names_in(node) & self.definitions.keys() - {name} for name, node in self.definitions.items()}
        used = set().union(*self.uses.values())
        self.roots = [name for name in self.definitions if name not in used]

    def choose(self) -> Choice:
        instances = self._instances()
        usual = list(filter(_is_usual, instances))
        if usual:
            return self._one_instance(usual, list(instances), self.roots)

        models = [name for name in self.roots if not self._is_accessory(self.file.scope[name])]
        candidates = models or self.roots
        for skip in self.script.skips:
            if self._may_make_the_model(skip):
                raise self.file.tainted(skip, candidates)
        whole = self._whole_models(instances, models)
        if whole:
            return self._one_instance(whole, whole, models)
        return self._unnamed_instance() or self._skipped_call(candidates) or self._one_definition(candidates)

    # A variable

    def _instances(self) -> dict[str, nn.Module]:
        """The file's own module objects, less losses, bare activations and the parts of other models."""
        assigned = assigned_names(self.file.tree.body)
        for node in ast.walk(self.file.tree):
            if isinstance(node, ast.Global):
                assigned.update(node.names)
        variables = {name: value for name, value in self.file.scope.items() if name in assigned}
        variables |= {name: scope[name] for name, scope in self.script.entered_variables.items() if name in scope}

        found: dict[str, nn.Module] = {}
        for name in sorted(variables, key=_is_usual, reverse=True):  # of two names for one module, the usual one wins
            value = variables[name]
            if not isinstance(value, nn.Module) or any(value is other for other in found.values()):
                continue
            if _is_usual(name) or (_learns(value) and not is_loss(type(value))):
                found[name] = value
        parts = _ids_of_parts(list(found.values()))
        return {name: value for name, value in found.items() if id(value) not in parts}

    def _whole_models(self, instances: dict[str, nn.Module], models: list[str]) -> list[str]:
        """Beside a class `Net`, a lone layer or a block under test is not the file's model."""
        if not models:
            return list(instances)
        used_by_models = set().union(*map(names_in, self.definitions.values()))
        whole, others = [], []
        for name, value in instances.items():
            made_from = _class_names_in(value).union(*map(names_in, self._assignments(name)))
            if made_from & set(models):
                whole.append(name)
            elif name not in used_by_models and list(value.children()):
                others.append(name)
        if others and not whole:
            choices = [*self.file.call_texts(models), *others]
            raise self.file.question(f"{self.file.home} has {len(choices)} models. Choose one:", choices)
        return whole

    def _one_instance(self, preferred: list[str], instances: list[str], roots: list[str]) -> Choice:
        """One that importing the file makes goes before one under `__main__`, and that before one in a function."""
        imported = assigned_names([x for x in self.file.tree.body if not is_main_block(x)])
        on_import = [name for name in preferred if name in imported]
        at_top_level = [name for name in preferred if "." not in name]
        chosen = on_import or at_top_level or preferred
        if len(chosen) > 1:
            lines = sorted({node.lineno for name in chosen for node in self._assignments(name)})
            where = f", at line {' and line '.join(map(str, lines))}" if lines else ""
            raise self.file.question(f"{self.file.home} makes {len(instances)} models{where}. Choose one:", instances)
        for skip in self.script.skips:
            if self._may_outrank(skip, chosen[0]):
                raise self.file.tainted(skip, roots, chosen)
        return Choice(ast.Name(chosen[0], ast.Load()), "the model that the file makes")

    def _may_outrank(self, skip: Skip, chosen: str) -> bool:
        """Whether a skipped line may make a rival of the chosen variable, or build a larger model around it."""
        statement = skip.statement
        if not (skip.makes_module and isinstance(statement, ast.Assign) and skip.filename == self.script.entry):
            return False
        usual = [name for name in assigned_names([statement]) if plain_name(name) in USUAL_NAMES]
        is_rival = any(name.count(".") <= chosen.count(".") for name in usual)
        return is_rival or chosen in names_in(statement)

    def _may_make_the_model(self, skip: Skip) -> bool:
        if skip.statement is None or self.file.module.__file__ != skip.filename:
            return skip.makes_module and skip.in_main
        if any(plain_name(name) in USUAL_NAMES for name in assigned_names([skip.statement])):
            return True
        if isinstance(skip.statement, ast.ClassDef):
            return any("Module" in ast.unparse(base) for base in skip.statement.bases)
        only_lacks_a_tool = isinstance(skip.chain()[-1].statement, ast.Import | ast.ImportFrom)
        return skip.makes_module and not (only_lacks_a_tool and isinstance(skip.statement, ast.Expr))

    def _assignments(self, name: str) -> list[ast.Assign]:
        assignments = (node for node in ast.walk(self.file.tree) if isinstance(node, ast.Assign))
        return [node for node in assignments if plain_name(name) in assigned_names([node])]

    # A call

    def _unnamed_instance(self) -> Choice | None:
        """A model that the script made and did not keep, as in `print(Net(width=64)(x).shape)`."""
        models = list({repr(made.module): made for made in self._whole_models_made()}.values())
        if not models:
            return None
        if len(models) > 1:
            lines = " and line ".join(dict.fromkeys(str(made.line) for made in models))
            calls = list(self._calls_of(self.roots, [self.file.tree])) or self.file.call_texts(self.roots)
            message = f"{self.file.home} makes {len(models)} models, at line {lines}. Choose one:"
            raise self.file.question(message, calls)
        module, line = models[0]
        label = f"the {type(module).__name__} of line {line}"
        self.file.scope[label] = module
        return Choice(ast.Name(label, ast.Load()), "which the script makes")

    def _whole_models_made(self) -> list[MadeModule]:
        classes = {name for name, node in self.definitions.items() if isinstance(node, ast.ClassDef)}
        blocks = classes & set().union(*[self.uses[name] for name in classes])
        learning = [made for made in self.script.made_in_main if _learns(made.module)]
        parts = _ids_of_parts([made.module for made in learning])
        whole = []
        for made in learning:
            cls = type(made.module)
            if id(made.module) in parts or cls.__name__ in blocks or is_loss(cls):
                continue
            kinds = _class_names_in(made.module)
            is_from_a_factory = classes.isdisjoint(self.roots) and len(kinds) > 1
            if kinds & (classes - blocks) or is_from_a_factory:
                whole.append(made)
        return whole

    def _skipped_call(self, roots: list[str]) -> Choice | None:
        """The model in a line that lacked only a tool, as `summary(Net(width=64))` may."""
        skips = [skip for skip in self.script.skips if skip.in_main and skip.makes_module]
        if not skips:
            return None
        calls = list(self._calls_of(roots, [skip.statement for skip in skips]).values())
        variables = [node for node in ast.walk(self.file.tree) if isinstance(node, ast.Name)]
        times_set = Counter(node.id for node in variables if isinstance(node.ctx, ast.Store))
        if len(calls) == 1 and all(times_set[name] < 2 for name in names_in(calls[0])):
            return Choice(calls[0], f"the call at line {calls[0].lineno}")
        raise self.file.tainted(skips[0], roots)

    def _calls_of(self, names: list[str], trees: list[Any]) -> dict[str, ast.Call]:
        """Those whose arguments can be evaluated among the file's globals, by their text."""
        calls = [call for tree in trees for call in calls_in(tree) if getattr(call.func, "id", None) in names]
        return {ast.unparse(call): call for call in calls if names_in(call) <= self.file.scope.keys()}

    # A definition

    def _one_definition(self, roots: list[str]) -> Choice:
        home = self.file.home
        if not roots:
            message = f"{home} has no torch.nn.Module, nor a function that returns one; name it as {home}:NAME"
            raise ArcTextError("\n".join([message, *(skip.explained() for skip in self.script.skips[:1])]))
        ready = [name for name in roots if not required_parameters(self.file.scope[name])]
        others = [name for name in roots if name not in ready]
        if len(ready) == 1 and all(len(self.uses[name]) < len(self.uses[ready[0]]) for name in others):
            call = ast.parse(f"{ready[0]}()", mode="eval").body
            return Choice(call, "the one model that nothing else in the file uses")
        if len(roots) == 1:
            raise self.file.arguments_needed(roots[0])
        raise self.file.question(f"{home} defines {len(roots)} models. Choose one:", self.file.call_texts(roots))

    def _is_accessory(self, value: Any) -> bool:
        """A loss, or a class such as a home-made activation that has nothing to learn."""
        if is_loss(value):
            return True
        if not isinstance(value, type) or required_parameters(value):
            return False
        try:
            with guarded(self.script):
                return not _learns(value())
        except (Exception, SystemExit, Stopped):
            return False  # it is reported if it is the one chosen


def _is_usual(name: str) -> bool:
    return plain_name(name).lower() in USUAL_NAMES


def _learns(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _class_names_in(module: nn.Module) -> set[str]:
    return {type(part).__name__ for part in module.modules()}


def _ids_of_parts(modules: list[nn.Module]) -> set[int]:
    return {id(part) for module in modules for part in module.modules() if part is not module}
