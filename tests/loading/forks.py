"""Runs a function in a fork of this process, which has torch imported already."""

import atexit
import multiprocessing
import os
import threading

from click.testing import CliRunner

from arctext.cli import main


def in_fork(folder, function, *arguments):
    """The function's result. The fork then ends as Python would: it joins its threads and runs its exit handlers."""
    receiving, sending = multiprocessing.Pipe(duplex=False)

    def child():
        atexit._clear()
        os.chdir(folder)
        result = function(*arguments)
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
        atexit._run_exitfuncs()
        sending.send(result)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sending.close()
    try:
        return receiving.recv()
    finally:
        process.join()


def command(*arguments):
    """The exit status, stdout and stderr of an arctext command."""
    result = CliRunner().invoke(main, arguments, prog_name="arctext", catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
