from click.testing import CliRunner

from arctext.cli import main


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), prog_name="arctext", catch_exceptions=False)
