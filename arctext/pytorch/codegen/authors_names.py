"""Names for layers, from the modules that they came from. A bare text has none.

A module's name is the user's text. It reaches the code only as a plain identifier that hides nothing.
"""

import keyword
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import takewhile

from arctext import ops
from arctext.ops import Node
from arctext.stages.tree import Stage

Path = tuple[str, ...]

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,59}")
# The public members of nn.Module, and what generated code keeps for itself.
_RESERVED = frozenset(
    """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule
    share_memory state_dict to to_empty train training type xpu zero_grad like OWN running_var
    """.split()
)


def authors_names(rows: dict[Hashable, list[Node | Stage]]) -> dict[Hashable, str]:
    """For each layer of a class, as its blocks have it: the shortest end of its path that tells it from the others."""
    paths = {key: [path for path in map(_path, parts) if path] for key, parts in rows.items()}
    paths = {key: found for key, found in paths.items() if found}
    names = {key: _ending(found, 1) for key, found in paths.items()}
    for length in range(2, 5):
        times = Counter(names.values())
        for key, name in names.items():
            if times[name] > 1 or not _is_usable(name):
                names[key] = _ending(paths[key], length)
    times = Counter(names.values())
    return {key: name for key, name in names.items() if times[name] == 1 and _is_usable(name)}


def _path(part: Node | Stage) -> Path:
    """Empty unless it has learned values. A statistic keeps its name, by which capture knows it."""
    if isinstance(part, Stage):
        return _stage_path(part)
    if not _is_named(part):
        return ()
    return tuple(filter(None, part.origin.module.split(".")))


def _is_named(node: Node) -> bool:
    return node.op is ops.PARAMETER or bool(node.owns_weights and node.slots())


def _stage_path(stage: Stage) -> Path:
    """The module that holds its blocks. A lone block goes by its own name."""
    paths = [_path(node) for node in stage.nodes if _is_named(node)]
    shared = takewhile(lambda words: len(set(words)) == 1, zip(*paths))
    return tuple(words[0] for words in shared)


def _ending(paths: Sequence[Path], length: int) -> str:
    """The last words of the paths, as most of the blocks have them."""
    endings = Counter("_".join(path[-length:]) for path in paths)
    ending, times = endings.most_common(1)[0]
    return ending if 2 * times > len(paths) else ""


def _is_usable(name: str) -> bool:
    return bool(_PLAIN.fullmatch(name)) and not keyword.iskeyword(name) and name not in _RESERVED
