"""The `arctext` command. Each subcommand is the `command` of a module here, imported only when it runs."""

import importlib
from typing import Any

import click

from arctext.errors import ArcTextError

COMMANDS = (
    "describe", "hash", "fmt", "verify", "diff", "summary", "draw", "code", "port",
    "cell", "corpus", "produce", "fgatr",
)  # fmt: skip


class Failure(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f"arctext.cli.{name}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ArcTextError as error:
            raise Failure(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except OSError as error:
            raise Failure(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="arctext")
def main() -> None:
    """One canonical text for a neural network.

    Results go to stdout and everything else to stderr. Exit status: 0 for success, 1 for "differs", 2 for an error.
    """
