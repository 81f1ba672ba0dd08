"""`arctext corpus`: keep many networks in one file, and mine them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from arctext.cli.common import NETWORK_HELP, Output, emit, model_options, note
from arctext.errors import ArcTextError
from arctext.loading.network import as_asked, open_network
from arctext.loading.request import Options

if TYPE_CHECKING:
    from arctext.architecture import Architecture
    from arctext.mining.corpus import Corpus

SHORT_HASH = 12
WHOLE_HASH = 56
Command = Callable[..., Any]


@click.group("corpus")
def command() -> None:
    """Keep networks, their names and their metrics in one SQLite file, and mine them."""


def subcommand(name: str, create: bool = False, **settings: Any) -> Callable[[Command], click.Command]:
    """Adds -c, and passes on the open `corpus`."""

    def decorate(function: Command) -> click.Command:
        @command.command(name, **settings)
        @click.option(
            "-c", "--corpus", "path", default="corpus.db", envvar="ARCTEXT_CORPUS", metavar="FILE",
            show_default=True, show_envvar=True,
        )  # fmt: skip
        @functools.wraps(function)
        def with_corpus(path: str, **rest: Any) -> None:
            from arctext.mining.corpus import Corpus

            with Corpus(path, create) as corpus:
                function(corpus=corpus, **rest)

        return with_corpus

    return decorate


def filters(function: Command) -> Command:
    """Adds --where and --name, and passes on `chosen`: `select` with them filled in."""

    @click.option("-w", "--where", multiple=True, help="Such as 'accuracy>90' or 'parameters<=5M'. Repeat it for more.")
    @click.option("--name", metavar="PATTERN", help="Only networks with a name or a source like this, with * and ?.")
    @functools.wraps(function)
    def with_filters(corpus: Corpus, where: tuple[str, ...], name: str | None, **rest: Any) -> None:
        from arctext.mining.query import select

        function(corpus=corpus, chosen=functools.partial(select, corpus, where, name=name), **rest)

    return with_filters


def top_option(default: int | None) -> Callable[[Command], Command]:
    return click.option("-n", "--top", type=click.IntRange(1), default=default, show_default=True, help="How many.")


def print_rows(rows: Iterable[dict[str, Any]]) -> None:
    """Tab-separated, under a header."""
    for number, row in enumerate(rows):
        if number == 0:
            _print_fields(row.keys())
        _print_fields(row.values())


def _print_fields(values: Iterable[Any]) -> None:
    emit("\t".join(map(_field, values)) + "\n", None)


def _field(value: Any) -> str:
    from arctext.tables.rows import inert

    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e18 else f"{value:.6g}"
    text = "" if value is None else str(value)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    return inert(text)


def network_row(corpus: Corpus, digest: str, metrics: Sequence[str] = (), **first: Any) -> dict[str, Any]:
    from arctext.mining.query import summary

    network = summary(corpus, digest)
    sizes = {"units": network.units, "parameters": network.parameters, "macs": network.macs}
    values = {name: network.value(name) for name in metrics}
    return {"hash": digest[:SHORT_HASH], **first, **sizes, **values, "name": "".join(network.names[:1])}


def find_network(corpus: Corpus, network: str, options: Options) -> Architecture:
    """A file comes first, then a name or a hash in the corpus, then a model."""
    from arctext.mining.corpus import HASH_PREFIX

    is_file_or_model = os.path.exists(network) or options.inputs or options.settings or options.training
    if not is_file_or_model:
        digest = _hash_named(corpus, network)
        if digest or HASH_PREFIX.fullmatch(network.lower()):
            return as_asked(corpus[digest or network], options)
        if network.lstrip().startswith(("|", "Genotype(", "ModelSpec(")):
            from arctext import cells

            return as_asked(cells.parse(network).network(), options)
    return open_network(network, options).architecture


def _hash_named(corpus: Corpus, name: str) -> str | None:
    """A network's whole hash stands for itself, even if another has it as a name."""
    from arctext.mining.corpus import storable

    if len(name) == WHOLE_HASH and name in corpus:
        return name
    statement = "SELECT DISTINCT hash FROM entries, networks n WHERE network = n.id AND name = ? LIMIT 2"
    hashes = [digest for (digest,) in corpus.database.read(statement, [storable(name)])]
    if len(hashes) > 1:
        raise ArcTextError(f"several networks have the name {name}: `list --name` gives their hashes")
    return hashes[0] if hashes else None


def _metric(ctx: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise click.BadParameter("it takes NAME=NUMBER, as in accuracy=93.5") from None


@subcommand("add", create=True, epilog=NETWORK_HELP)
@click.argument("sources", nargs=-1, required=True)
@click.option("-m", "--metric", "metrics", multiple=True, callback=_metric, metavar="NAME=NUMBER", help="For all.")
@click.option("--column", "columns", multiple=True, help="A table's column of cells or networks; twice for two.")
@click.option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark, if its numbers do not show it.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Worker processes.  [default: one a core]")
@model_options
def add(
    corpus: Corpus,
    sources: tuple[str, ...],
    metrics: dict[str, float],
    columns: tuple[str, ...],
    decimal: str | None,
    jobs: int | None,
    options: Options,
    **skeleton: Any,
) -> None:
    """Add networks, folders of .arc files, producers' runs, zoos ('torchvision:*') and tables of results.

    What fails is reported, the rest goes in, and the exit status is 2. The same command continues an interrupted one.
    """
    from tqdm import tqdm

    from arctext.mining.adding import Report, add_sources
    from arctext.mining.items import Fault, Settings

    skeleton["input_size"] = options.inputs[0].size if options.inputs else None
    settings = Settings(
        options, {name: value for name, value in skeleton.items() if value is not None}, columns, decimal
    )
    with tqdm(desc="added", unit=" entries", mininterval=2, delay=2) as bar:

        def progress(report: Report, faults: list[Fault]) -> None:
            for fault in faults:
                bar.write(f"not added: {fault}", bar.fp)
            bar.update(report.added - bar.n)

        report = add_sources(corpus, sources, settings=settings, metrics=metrics, jobs=jobs or -1, progress=progress)
    note(f"added {report.added:,} entries, with {report.new:,} new networks; {corpus.path} holds {len(corpus):,}")
    if report.failed:
        raise ArcTextError(f"{report.failed:,} could not be added")


def _skeleton_options() -> list[click.Option]:
    from arctext.cells.options import NETWORK_OPTIONS

    return [option for option in NETWORK_OPTIONS if option.name != "input_size"]


add.params += _skeleton_options()


@subcommand("remove")
@click.argument("source")
def remove(corpus: Corpus, source: str) -> None:
    """Take out the entries that one file, run or zoo gave, and the networks that are left with none."""
    removed = corpus.remove(os.path.abspath(source)) or corpus.remove(source)
    if not removed:
        raise ArcTextError(f"no entry came from {source}: `show` gives a network's sources")
    note(f"removed {removed:,} entries; {corpus.path} holds {len(corpus):,} networks")


@subcommand("list")
@filters
@click.option("--without", metavar="METRIC", help="Only networks that lack this metric.")
@click.option("--sort", metavar="METRIC", help="A metric, units, parameters or macs.  [default: as added]")
@click.option("-d", "--descending", is_flag=True)
@top_option(None)
def list_networks(corpus: Corpus, chosen: Command, top: int | None, **order: Any) -> None:
    """Print one line for each network. A metric is its mean over the network's entries."""
    metrics = corpus.metric_names()
    print_rows(network_row(corpus, digest, metrics) for digest in chosen(limit=top, **order))


@subcommand("show", epilog=NETWORK_HELP)
@click.argument("network")
@click.option("--text", is_flag=True, help="Print only the canonical text.")
@model_options
def show(corpus: Corpus, network: str, text: bool, options: Options) -> None:
    """Print a network's sizes and every entry that led to it. NETWORK may also be a hash, its start, or a name."""
    import json

    from arctext.mining.export import network_record

    architecture = corpus[find_network(corpus, network, options).hash]
    if text:
        emit(architecture.text, None)
    else:
        emit(json.dumps(network_record(corpus, architecture.hash), indent=2) + "\n", None)


@subcommand("stats")
def stats(corpus: Corpus) -> None:
    """Count the networks and their entries, and give the spread of each size and metric."""
    from arctext.mining.query import statistics, totals

    click.echo(", ".join(f"{name} {count}" for name, count in totals(corpus).items()))
    print_rows(statistics(corpus))


@subcommand("duplicates")
@top_option(None)
@click.option("--simplify", is_flag=True, help="Group by the simplified hash, so that spelling does not count.")
@click.option("--inference", is_flag=True, help="Group by the hash at inference.")
def duplicates(corpus: Corpus, top: int | None, simplify: bool, inference: bool) -> None:
    """Print the entries of each network that was added more than once, most first."""
    from arctext.mining import query

    if simplify or inference:
        groups = query.simplified_duplicates(corpus, inference)[:top]
        return print_rows(
            {"simplified": key[:SHORT_HASH], "hash": digest[:SHORT_HASH], "name": entry.name, "source": entry.source}
            for key, digests in groups
            for digest in digests
            for entry in corpus.entries(digest)
        )
    return print_rows(
        {"hash": digest[:SHORT_HASH], "entries": count, "name": entry.name, "source": entry.source}
        for digest, count in query.duplicates(corpus)[:top]
        for entry in corpus.entries(digest)
    )


@subcommand("export")
@click.option("-o", "--output", required=True, type=Output(), metavar="FILE", help="A .jsonl, .csv or .parquet file.")
@click.option("--text/--no-text", default=True, help="With each network's canonical text, or without.")
@filters
def export(corpus: Corpus, chosen: Command, output: str, text: bool) -> None:
    """Write one row for each network."""
    from arctext.mining.export import export

    export(corpus, output, chosen(), text)


@subcommand("similar", epilog=NETWORK_HELP)
@click.argument("network")
@top_option(10)
@model_options
def similar(corpus: Corpus, network: str, top: int, options: Options) -> None:
    """Print the networks nearest to NETWORK, which may also be a hash, its start, a name or a cell."""
    from arctext.mining.query import similar, summary

    near = similar(corpus, find_network(corpus, network, options), top)
    metrics = sorted({name for found in near for name in summary(corpus, found.hash).metrics})
    print_rows(network_row(corpus, digest, metrics, distance=round(distance, 4)) for digest, distance in near)


@subcommand("map")
@click.option("-o", "--output", required=True, type=Output(), metavar="FILE", help="A .png, .svg or .pdf file.")
@click.option("-m", "--metric", default="parameters", show_default=True, help="What the colour shows.")
@click.option("--tsne", is_flag=True, help="Lay out by t-SNE, which is slower than PCA and keeps neighbours together.")
@filters
def draw_map(corpus: Corpus, chosen: Command, output: str, metric: str, tsne: bool) -> None:
    """Plot the networks in two dimensions, like near like."""
    from arctext.mining.plots import plot_map

    plot_map(corpus, output, chosen(), metric, tsne)


@subcommand("motifs")
@click.option("-m", "--metric", help="Rank by association with this metric, not by support.")
@click.option("--holdout", is_flag=True, help="Search a random half, and check each association on the other.")
@click.option("--size", default=6, show_default=True, help="The most vertices in a motif.")
@click.option("--min-support", type=click.FloatRange(0, 1), default=0.03, show_default=True, help="A share.")
@click.option("-o", "--output", type=Output(), metavar="FILE", help="Draw them in a .svg, .png, .html or .dot file.")
@top_option(12)
@filters
def motifs(
    corpus: Corpus, chosen: Command, metric: str | None, holdout: bool, output: str | None, **search: Any
) -> None:
    """Find the sub-networks that many networks share, whatever their sizes: first blocks, then others."""
    from arctext.mining.reports import motif_picture, motif_rows
    from arctext.presentation.picture import format_of

    if holdout and not metric:
        raise click.UsageError("--holdout needs --metric")
    if output:
        format_of(output)
    rows, found = motif_rows(corpus, chosen(), metric, holdout, **search)
    if not found:
        note("no motif was found: try a lower --min-support")
    print_rows(rows)
    if output:
        motif_picture(found).save(output)


@subcommand("predict")
@click.option("-m", "--metric", required=True, help="What to predict.")
@click.option("--lowest", is_flag=True, help="Low is good, as for an error or a latency.")
@click.option("--explore", default=0.0, help="Rank by the prediction plus this many uncertainties.")
@click.option("--folds", type=click.IntRange(0), default=5, show_default=True, help="0 skips cross-validation.")
@click.option("--plot", type=Output(), metavar="FILE", help="Plot the cross-validation in a .png, .svg or .pdf file.")
@top_option(20)
@filters
def predict(
    corpus: Corpus, chosen: Command, metric: str, lowest: bool, explore: float, folds: int, plot: str | None, top: int
) -> None:
    """Learn from the networks that have a metric, and rank those that lack it. Filters choose among the latter."""
    from arctext.mining.reports import shortlist, validate

    if folds == 1 or (plot and not folds):
        raise click.UsageError("cross-validation needs --folds of 2 or more")
    candidates = chosen(without=metric)
    if folds:
        note(validate(corpus, metric, folds, plot))
    if not candidates:
        note(f"there is no network without {metric} to rank: add some with `arctext corpus add`")
        return
    print_rows(
        network_row(corpus, digest, predicted=score, uncertainty=spread)
        for digest, score, spread in shortlist(corpus, metric, candidates, -1 if lowest else 1, explore)[:top]
    )
