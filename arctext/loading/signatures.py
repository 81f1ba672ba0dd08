"""How to write a call of a class or a factory that needs arguments."""

import ast
import inspect
from types import ModuleType
from typing import Any

from torch import nn

from arctext.loading.script.ledger import ledger
from arctext.loading.script.project import syntax_of
from arctext.loading.script.syntax_trees import called_name, names_in

_CONFIG_NAMES = ("config", "cfg", "conf", "args", "opt", "opts", "options", "hparams", "params", "hps", "h")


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
    attributes, keys = _fields_read(function, parameter.name)
    annotated = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    if not (attributes or keys or parameter.name in _CONFIG_NAMES or "config" in annotated.lower()):
        return "..."
    fitting = {
        name: value
        for name, value in scope.items()
        if name.isidentifier() and not name.startswith("__") and not isinstance(value, ModuleType | nn.Module)
        if name == annotated or _provides(value, attributes, keys)
    }
    instances = [name for name, value in fitting.items() if not callable(value)]
    if len(instances) == 1:
        return instances[0]
    classes = [name for name, value in fitting.items() if isinstance(value, type)]
    if len(classes := [annotated] if annotated in classes else classes) == 1:
        inner = required_parameters(scope[classes[0]])
        return f"{classes[0]}({', '.join(f'{x.name}=...' for x in inner)})"
    if attributes:
        return f"SimpleNamespace({', '.join(f'{name}=...' for name in attributes)})"
    return f"dict({', '.join(f'{key}=...' for key in keys)})" if keys else "..."


def _provides(value: Any, attributes: list[str], keys: list[str]) -> bool:
    if keys:
        return isinstance(value, dict) and value.keys() >= set(keys)
    if isinstance(value, type):
        fields = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
        fields.update(getattr(getattr(vars(value).get("__init__"), "__code__", None), "co_names", ()))
        return bool(attributes) and not issubclass(value, nn.Module) and fields >= set(attributes)
    return bool(attributes) and all(hasattr(value, name) for name in attributes)


def _fields_read(function: Any, parameter: str) -> tuple[list[str], list[str]]:
    """The attributes and the keys that the code reads from a parameter, also where it hands the parameter on."""
    code = getattr(function, "__code__", None) or getattr(function.__init__, "__code__", None)
    if not (code and (tree := ledger.trees.get(code.co_filename))):
        return [], []
    definitions = {x.name: x for x in ast.walk(tree) if isinstance(x, ast.ClassDef | ast.FunctionDef)}
    readers = [definitions[function.__name__]] if function.__name__ in definitions else []
    attributes, keys = {}, {}

    def is_parameter(node: ast.AST) -> bool:
        return parameter in (getattr(node, "id", None), getattr(node, "attr", None))

    for reader in readers:
        called = {id(node.func) for node in ast.walk(reader) if isinstance(node, ast.Call)}
        for node in ast.walk(reader):
            if isinstance(node, ast.Attribute) and is_parameter(node.value) and id(node) not in called:
                attributes[node.attr] = True
            elif isinstance(node, ast.Subscript) and is_parameter(node.value):
                if isinstance(key := getattr(node.slice, "value", None), str) and key.isidentifier():
                    keys[key] = True
            elif isinstance(node, ast.Call) and any(map(is_parameter, [*node.args, *(x.value for x in node.keywords)])):
                receiver = definitions.get(called_name(node))
                if receiver and receiver not in readers:
                    readers.append(receiver)
    return list(attributes), list(keys)
