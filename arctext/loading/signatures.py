"""How to write a call of a class or a factory that needs arguments."""

import ast
import inspect
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn

from arctext.loading.script.ledger import ledger
from arctext.loading.script.project import syntax_of
from arctext.loading.script.syntax_trees import called_name, names_in, parameters_of

_CONFIG_NAMES = ("config", "cfg", "conf", "args", "opt", "opts", "options", "hparams", "params", "hps", "h")


class Field(NamedTuple):
    name: str
    is_key: bool  # `config["name"]`, and not `config.name`


Fields = dict[Field, "Fields"]  # each with what is read from it in turn


def required_parameters(function: Any) -> list[inspect.Parameter]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some callables written in C have no signature
        return []
    return [x for x in parameters if x.default is x.empty and x.kind not in variadic]


def signature_text(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    return f"{name}{signature.replace(return_annotation=signature.empty)}"


def call_text(module: ModuleType, name: str) -> str:
    """The call as the command line takes it. `...` stands where the file does not say what to pass."""
    function = getattr(module, name)
    if not (required := required_parameters(function)):
        return name
    for node in ast.walk(syntax_of(module)):
        is_own_call = isinstance(node, ast.Call) and getattr(node.func, "id", None) == name
        if is_own_call and names_in(node) <= vars(module).keys():
            return ast.unparse(node)
    return _filled_call(module, name, function, required)


def _filled_call(module: ModuleType, name: str, function: Any, required: list[inspect.Parameter]) -> str:
    arguments = []
    for parameter in required:
        value = _argument_text(module, function, parameter)
        arguments.append(value if parameter.kind is parameter.POSITIONAL_ONLY else f"{parameter.name}={value}")
    return f"{name}({', '.join(arguments)})"


def _argument_text(module: ModuleType, function: Any, parameter: inspect.Parameter) -> str:
    """For a configuration, the file's own object or class, or else one with the fields that the code reads."""
    scope = vars(module)
    fields = _fields_read(function, parameter.name)
    annotated = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    if not (fields or parameter.name in _CONFIG_NAMES or "config" in annotated.lower()):
        return "..."
    fitting = {
        name: value
        for name, value in scope.items()
        if name.isidentifier() and not name.startswith("__") and not isinstance(value, ModuleType | nn.Module)
        if name == annotated or _provides(value, fields)
    }
    instances = [name for name, value in fitting.items() if not callable(value)]
    if len(instances) == 1:
        return instances[0]
    classes = [annotated] if annotated in fitting else [name for name, x in fitting.items() if isinstance(x, type)]
    if len(classes) == 1:
        blanks = [f"{x.name}=..." for x in required_parameters(scope[classes[0]])]
        return f"{classes[0]}({', '.join(blanks)})"
    return _blank_object(fields)


def _blank_object(fields: Fields) -> str:
    if not fields:
        return "..."
    maker = "dict" if any(field.is_key for field in fields) else "SimpleNamespace"
    return f"{maker}({', '.join(f'{field.name}={_blank_object(inner)}' for field, inner in fields.items())})"


def _provides(value: Any, fields: Fields) -> bool:
    names = {field.name for field in fields}
    if any(field.is_key for field in fields):
        return isinstance(value, dict) and value.keys() >= names
    if isinstance(value, type):
        set_by_init = getattr(getattr(vars(value).get("__init__"), "__code__", None), "co_names", ())
        has = {*dir(value), *getattr(value, "__dataclass_fields__", ()), *set_by_init}
        return bool(names) and not issubclass(value, nn.Module) and has >= names
    return bool(names) and all(hasattr(value, name) for name in names)


def _fields_read(function: Any, parameter: str) -> Fields:
    """The attributes and the keys that the code reads from a parameter, also where it hands the parameter on."""
    nodes = (node for tree in ledger.trees.values() for node in ast.walk(tree))
    definitions = {x.name: x for x in nodes if isinstance(x, ast.ClassDef | ast.FunctionDef)}
    name = getattr(function, "__name__", "")
    readers = [(definitions[name], parameter)] if name in definitions else []
    fields: Fields = {}
    for reader, name in readers:
        calls = [node for node in ast.walk(reader) if isinstance(node, ast.Call)]
        methods = {id(call.func) for call in calls}
        for node in ast.walk(reader):
            level = fields
            for field in (_path_from(name, node) or ()) if id(node) not in methods else ():
                level = level.setdefault(field, {})
        for call in calls:
            if receiver := definitions.get(called_name(call)):
                passed = dict(zip(_parameter_names(receiver), call.args)) | {str(x.arg): x.value for x in call.keywords}
                found = [(receiver, key) for key, value in passed.items() if _path_from(name, value) == []]
                readers += [reader for reader in found if reader not in readers]
    return fields


def _path_from(name: str, node: ast.AST) -> list[Field] | None:
    """The fields in `name.a["b"]` or `self.name.a["b"]`. None if the expression starts from something else."""
    if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in (name, f"self.{name}"):
        return []
    if isinstance(node, ast.Attribute):
        field = Field(node.attr, False)
    elif isinstance(node, ast.Subscript) and str(key := getattr(node.slice, "value", "")).isidentifier():
        field = Field(str(key), True)
    else:
        return None
    path = _path_from(name, node.value)
    return None if path is None else [*path, field]


def _parameter_names(definition: ast.ClassDef | ast.FunctionDef) -> list[str]:
    if isinstance(definition, ast.FunctionDef):
        return parameters_of(definition)
    constructors = [x for x in definition.body if isinstance(x, ast.FunctionDef) and x.name == "__init__"]
    return parameters_of(constructors[0])[1:] if constructors else []
