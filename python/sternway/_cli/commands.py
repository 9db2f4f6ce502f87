"""What each command does."""

from argparse import Namespace

from sternway._cli.folder import run_folder
from sternway._cli.info import describe_library
from sternway._cli.messages import warnings_told
from sternway._cli.worker import Job, Worker
from sternway.speech import output
from sternway.speech.inputs import STANDARD_STREAM


def run_command(options: Namespace) -> None:
    if options.command == "info":
        output.write({STANDARD_STREAM: describe_library().encode()})
    elif options.is_folder:
        run_folder(options)
    else:
        job = Job(options.audio, options.text, options.emissions, options.output, options.save_emissions)
        with warnings_told(options.quiet):
            Worker(options).run(job)
