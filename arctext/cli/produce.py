"""`arctext produce`: run a producer plugin."""

from pathlib import Path
from typing import Any

import click

from arctext.errors import ArcTextError


def producer_command(name: str, command_name: str) -> click.Command:
    from arctext import producers
    from arctext.runs.folder import is_leader

    producer = producers.load(name)

    def run(output: Path, corpus: Path | None, **settings: Any) -> None:
        records, networks = 0, set()
        stored = producers.write_run(name, producer, output, settings)
        if corpus and is_leader():
            from arctext.mining import Corpus

            stored = click.get_current_context().with_resource(Corpus(corpus)).add_records(stored, output)
        for record in stored:
            records += 1
            networks.add(record.architecture.hash)
        if is_leader():
            click.echo(f"{records} records of {len(networks)} distinct networks are in {output}", err=True)

    output = click.Option(
        ["-o", "--output"],
        type=click.Path(path_type=Path),
        required=True,
        metavar="RUN",
        help="The run's folder. The same command resumes an interrupted run.",
    )
    corpus = click.Option(
        ["--corpus"], type=click.Path(path_type=Path), metavar="FILE", help="Also add each record to this corpus."
    )
    return click.Command(command_name, callback=run, params=[*producer.options, output, corpus], help=producer.summary)


def _list(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from arctext import producers

    for name in producers.names():
        try:
            click.echo(f"{name}\t{producers.load(name).summary}")
        except ArcTextError as error:
            click.echo(str(error), err=True)
    ctx.exit()


class Producers(click.Group):
    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        return producer_command(name, name)


@click.group(cls=Producers, subcommand_metavar="NAME [OPTIONS] -o RUN")
@click.option("--list", is_flag=True, expose_value=False, callback=_list, help="Show the installed producers.")
def command() -> None:
    """Run a producer, and keep every network that it yields.

    RUN gets a .arc file for each distinct network and a line of records.jsonl for each record.
    `arctext produce NAME --help` shows a producer's options.
    """
