"""The command line. Heavy imports wait until a command runs, so that --help is quick."""

import sys
from collections.abc import Sequence

from trtlab.cli.arguments import parser
from trtlab.errors import TrtlabError

NO_FAILURE, FAILURES_FOUND, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from trtlab.cli import commands

    try:
        return getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:  # as under `| head`
        sys.stderr.close()
        return NO_FAILURE
    except (TrtlabError, OSError) as error:
        print(f"trtlab: {error}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        kept = (
            f" {arguments.output} keeps what is done; the same command resumes."
            if getattr(arguments, "resumes", False) and arguments.output
            else ""
        )
        print(f"trtlab: interrupted.{kept}", file=sys.stderr)
        return INTERRUPTED
