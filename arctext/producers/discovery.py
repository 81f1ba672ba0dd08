"""Finding producers through their entry points. A plugin is imported only when it is asked for."""

from importlib.metadata import entry_points

from arctext.errors import ArcTextError, suggestion
from arctext.producers.protocol import Producer

GROUP = "arctext.producers"


def names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load(name: str) -> Producer:
    entries = entry_points(group=GROUP, name=name)
    targets = sorted({entry.value for entry in entries})
    if not targets:
        raise ArcTextError(f"no producer is called {name!r}{suggestion(name, names())}")
    if len(targets) > 1:
        raise ArcTextError(f"several packages register a producer called {name!r}: {', '.join(targets)}")
    try:
        producer = entries[name].load()
    except (Exception, SystemExit) as error:
        raise ArcTextError(f"producer {name!r} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(producer, Producer):
        raise ArcTextError(f"producer {name!r} failed to load: {targets[0]} is not an arctext.producers.Producer")
    return producer
