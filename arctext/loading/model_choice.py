"""Finds the model in a file that has been run: an instance, or else the one class or factory that no other uses."""

import ast
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.request import Options
from arctext.loading.script.guards import Stopped, guarded
from arctext.loading.script.ledger import Skip, ledger
from arctext.loading.script.libraries import is_loss, is_module_class, makes_module
from arctext.loading.script.project import syntax_of
from arctext.loading.script.syntax_trees import USUAL_NAMES, is_main_block, look_up, names_in, own_nodes, plain_name
from arctext.loading.signatures import call_text, required_parameters, signature_text

_MOST_SHOWN = 20


class Choice(NamedTuple):
    expression: ast.expr
    reason: str


class ModelFile:
    """`home` is the file as the user named it, and `typed` the whole name, with any expression."""

    def __init__(self, module: ModuleType, home: str, typed: str, options: Options) -> None:
        self.module, self.home, self.typed, self.options = module, home, typed, options
        self.tree = syntax_of(module)

    def choose(self) -> Choice:
        definitions = _model_definitions(self.module)
        uses = {name: names_in(node) & definitions.keys() - {name} for name, node in definitions.items()}
        roots = [name for name in definitions if not any(name in used for used in uses.values())]
        instances = self._instances()
        if usual := [name for name in instances if plain_name(name).lower() in USUAL_NAMES]:
            return self._one_instance(usual, instances, roots)
        models = [name for name in roots if not _is_accessory(getattr(self.module, name))]
        for skip in ledger.skips:
            if self._may_make_the_model(skip):
                raise self.unreachable(skip, models or roots)
        if instances := self._whole_models(instances, models, definitions):
            return self._one_instance(instances, instances, models)
        if choice := self._unnamed_instance(roots, definitions) or self._skipped_call(models or roots):
            return choice
        return self._one_definition(models or roots, uses)

    def _one_instance(self, chosen: list[str], instances: list[str], roots: list[str]) -> Choice:
        imported = _assigned([x for x in self.tree.body if not is_main_block(x)])
        chosen = [x for x in chosen if x in imported] or [x for x in chosen if "." not in x] or chosen
        if len(chosen) > 1:
            lines = sorted({node.lineno for name in chosen for node in self._assignments(name)})
            where = f", at line {' and line '.join(map(str, lines))}" if lines else ""
            raise self.question(f"{self.home} makes {len(instances)} models{where}. Choose one:", instances)
        for skip in ledger.skips:  # a skipped line may make a rival, or build a larger model around this one
            statement = skip.statement
            if skip.makes_module and isinstance(statement, ast.Assign) and skip.filename == ledger.entry:
                targets = _assigned([statement])
                is_rival = any(plain_name(x) in USUAL_NAMES and x.count(".") <= chosen[0].count(".") for x in targets)
                if is_rival or chosen[0] in names_in(statement):
                    raise self.unreachable(skip, roots, chosen)
        return Choice(ast.Name(chosen[0], ast.Load()), "the model that the file makes")

    def _one_definition(self, roots: list[str], uses: dict[str, set[str]]) -> Choice:
        if not roots:
            message = (
                f"{self.home} has no torch.nn.Module, nor a function that returns one; name it as {self.home}:NAME"
            )
            raise ArcTextError("\n".join([message, *(skip.explained() for skip in ledger.skips[:1])]))
        ready = [name for name in roots if not required_parameters(getattr(self.module, name))]
        if len(ready) == 1 and all(len(uses[name]) < len(uses[ready[0]]) for name in roots if name not in ready):
            return Choice(
                ast.parse(f"{ready[0]}()", mode="eval").body, "the one model that nothing else in the file uses"
            )
        if len(roots) == 1:
            raise self.arguments_needed(roots[0])
        calls = [call_text(self.module, name) for name in roots]
        raise self.question(f"{self.home} defines {len(roots)} models. Choose one:", calls)

    def _may_make_the_model(self, skip: Skip) -> bool:
        if skip.statement is None or self.module.__file__ != skip.filename:
            return skip.makes_module and skip in ledger.script_skips
        if any(plain_name(name) in USUAL_NAMES for name in _assigned([skip.statement])):
            return True
        only_lacks_a_tool = isinstance(skip.chain()[-1].statement, ast.Import | ast.ImportFrom)
        if isinstance(skip.statement, ast.ClassDef):
            return any("Module" in ast.unparse(base) for base in skip.statement.bases)
        return skip.makes_module and not (only_lacks_a_tool and isinstance(skip.statement, ast.Expr))

    def _instances(self) -> list[str]:
        """The file's own module objects, less losses, bare activations and the parts of other models."""
        scope = vars(self.module)
        assigned = _assigned(self.tree.body) | {name for node in ast.walk(self.tree) for name in _declared_global(node)}
        variables = {name: value for name, value in scope.items() if name in assigned}
        variables |= {name: home[name] for name, home in ledger.variables.items() if name in home}
        found: dict[int, tuple[str, nn.Module]] = {}
        for name, value in sorted(variables.items(), key=lambda item: plain_name(item[0]).lower() not in USUAL_NAMES):
            is_usual = plain_name(name).lower() in USUAL_NAMES
            if isinstance(value, nn.Module) and (is_usual or (_learns(value) and not is_loss(type(value)))):
                found.setdefault(id(value), (name, value))
        parts = {id(part) for _, value in found.values() for part in value.modules() if part is not value}
        return [name for key, (name, _) in found.items() if key not in parts]

    def _whole_models(self, instances: list[str], models: list[str], definitions: dict[str, ast.stmt]) -> list[str]:
        """Beside a class `Net`, a lone layer or a block under test is not the file's model."""
        if not models:
            return instances
        used_by_models = set().union(*[names_in(definitions[name]) for name in definitions])
        whole, others = [], []
        for name in instances:
            value = (ledger.variables.get(name) or vars(self.module))[name]
            made_from = set().union(*map(names_in, self._assignments(name))) | {
                type(x).__name__ for x in value.modules()
            }
            if made_from & set(models):
                whole.append(name)
            elif name not in used_by_models and any(True for _ in value.children()):
                others.append(name)
        if others and not whole:
            choices = [*(call_text(self.module, name) for name in models), *others]
            raise self.question(f"{self.home} has {len(choices)} models. Choose one:", choices)
        return whole

    def _assignments(self, name: str) -> list[ast.Assign]:
        assignments = (node for node in ast.walk(self.tree) if isinstance(node, ast.Assign))
        return [node for node in assignments if plain_name(name) in _assigned([node])]

    def _unnamed_instance(self, roots: list[str], definitions: dict[str, ast.stmt]) -> Choice | None:
        """A model that the script made and did not keep, as in `print(Net(width=64)(x).shape)`."""
        classes = {name: node for name, node in definitions.items() if isinstance(node, ast.ClassDef)}
        blocks = {name for name in classes if any(name in names_in(x) for key, x in classes.items() if key != name)}
        made = [(module, line) for module, line in ledger.script_modules if _learns(module)]
        parts = {id(part) for module, _ in made for part in module.modules() if part is not module}
        models = {}
        for module, line in made:
            kinds = {type(part).__name__ for part in module.modules()}
            is_whole = kinds & (classes.keys() - blocks) or (classes.keys().isdisjoint(roots) and len(kinds) > 1)
            name = type(module).__name__
            if is_whole and id(module) not in parts and name not in blocks and not is_loss(type(module)):
                models[repr(module)] = module, line
        if len(models) > 1:
            lines = " and line ".join(dict.fromkeys(str(line) for _, line in models.values()))
            calls = [*self._calls_in([self.tree], roots)] or [call_text(self.module, name) for name in roots]
            raise self.question(f"{self.home} makes {len(models)} models, at line {lines}. Choose one:", calls)
        for module, line in models.values():
            label = f"the {type(module).__name__} of line {line}"
            vars(self.module)[label] = module
            return Choice(ast.Name(label, ast.Load()), "which the script makes")
        return None

    def _skipped_call(self, roots: list[str]) -> Choice | None:
        """The model in a line that lacked only a tool, as `summary(Net(width=64))` may."""
        skips = [skip for skip in ledger.script_skips if skip.makes_module]
        calls = self._calls_in([skip.statement for skip in skips], roots)
        for call in calls.values():
            stores = [x.id for x in ast.walk(self.tree) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
            if len(calls) == 1 and all(stores.count(name) < 2 for name in names_in(call)):
                return Choice(call, f"the call at line {call.lineno}")
        for skip in skips:
            raise self.unreachable(skip, roots)
        return None

    def _calls_in(self, trees: list[Any], names: list[str]) -> dict[str, ast.Call]:
        """The calls of these names whose arguments can be evaluated among the file's globals, by their text."""
        calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
        known = vars(self.module).keys()
        return {ast.unparse(x): x for x in calls if getattr(x.func, "id", None) in names and names_in(x) <= known}

    # Errors that say what to type

    def question(self, message: str, expressions: list[str]) -> ArcTextError:
        shown, others = expressions[:_MOST_SHOWN], expressions[_MOST_SHOWN:]
        commands = "".join(f"\n    {self.options.command(self.typed, f'{self.home}:{text}')}" for text in shown)
        notes = [f"or one of: {', '.join(others)}"] if others else []
        if unfinished := [text.partition("(")[0] for text in shown if "..." in text]:
            signatures = [signature_text(x, getattr(self.module, x)) for x in unfinished if hasattr(self.module, x)]
            notes.append("\n  ".join(["Put a value in place of each ... first. The parameters are:", *signatures]))
        return ArcTextError("\n\n".join([f"{message}\n{commands}".rstrip(), *notes]))

    def arguments_needed(self, name: str) -> ArcTextError:
        needed = ", ".join(x.name for x in required_parameters(getattr(self.module, name)))
        return self.question(f"{name} needs {needed}. Give the arguments:", [call_text(self.module, name)])

    def unreachable(
        self, skip: Skip, roots: list[str] | None = None, others: list[str] | None = None, part: str = "the model"
    ) -> ArcTextError:
        """The model depends on a line that was left out."""
        message = f"{part} of {self.home} may depend on something that is unknown here:\n{skip.explained()}"
        roots = list(_model_definitions(self.module))[-1:] if roots is None else roots
        calls = [*(others or ()), *(call_text(self.module, name) for name in roots)]
        calls = [text for text in calls if f"{self.home}:{text}" != self.typed]
        return self.question(f"{message}\nTo describe a model that you make yourself:" if calls else message, calls)


def _assigned(statements: list[Any]) -> set[str]:
    nodes = own_nodes(ast.Module(statements, []))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _declared_global(node: ast.AST) -> list[str]:
    return node.names if isinstance(node, ast.Global) else []


def _learns(module: nn.Module) -> bool:
    return any(True for _ in module.parameters())


def _model_definitions(module: ModuleType) -> dict[str, ast.stmt]:
    """The file's module classes, and its functions that return a module."""
    scope = vars(module)
    defined = {x.name: x for x in _top_level(syntax_of(module).body) if x.name in scope}
    found: dict[str, ast.stmt] = {name: node for name, node in defined.items() if is_module_class(scope[name])}
    while new := {
        name: node
        for name, node in defined.items()
        if name not in found and isinstance(node, ast.FunctionDef) and _returns_module(node, scope, found)
    }:
        found |= new
    return {name: found[name] for name in defined if name in found}


def _top_level(statements: list[ast.stmt]) -> list[ast.FunctionDef | ast.ClassDef]:
    found = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found.append(statement)
        elif isinstance(statement, ast.If | ast.Try):
            found += _top_level(statement.body + statement.orelse)
    return found


def _returns_module(function: ast.FunctionDef, scope: dict[str, Any], known: dict[str, ast.stmt]) -> bool:
    def is_module(node: ast.AST | None) -> bool:
        if not isinstance(node, ast.Call):
            return False
        if is_loss(look_up(node.func, scope)):
            return False
        if makes_module(look_up(node.func, scope)) or getattr(node.func, "id", None) in known:
            return True
        return isinstance(node.func, ast.Attribute) and is_module(node.func.value)  # Net().eval()

    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Attribute) and node.attr == "backward" for node in nodes):
        return False
    made = {
        getattr(node.targets[0], "id", "") for node in nodes if isinstance(node, ast.Assign) and is_module(node.value)
    }
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return any(is_module(value) or getattr(value, "id", None) in made for value in returned)


def _is_accessory(value: Any) -> bool:
    """A loss, or a class such as a home-made activation that has nothing to learn."""
    if is_loss(value):
        return True
    if not isinstance(value, type) or required_parameters(value):
        return False
    try:
        with guarded():
            return not _learns(value())
    except (Exception, SystemExit, Stopped):
        return False  # it is reported if it is the one chosen
