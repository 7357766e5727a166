"""The command line. Heavy imports wait until a command runs, so that --help is quick."""

import sys
import traceback
import warnings
from collections.abc import Sequence

from trtlab.cli.arguments import parser
from trtlab.cli.output import SafeStdout
from trtlab.core.errors import NeedsOverwrite, TrtlabError, words_for

NO_FAILURE, FAILURES_FOUND, BAD_USAGE, TRTLAB_BUG, INTERRUPTED, PIPE_CLOSED = 0, 1, 2, 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        from trtlab.cli import commands

        with SafeStdout() as output, warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"trtlab: {message}", file=sys.stderr)
            status = getattr(commands, arguments.command.replace("-", "_"))(arguments)
    except (TrtlabError, OSError) as error:
        flag = " with --overwrite" if isinstance(error, NeedsOverwrite) and "overwrite" in arguments else ""
        print(f"trtlab: {words_for(error)}{flag}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        resumes = getattr(arguments, "resumes", False) and arguments.output
        kept = f" {arguments.output} keeps what is done; the same command resumes." if resumes else ""
        print(f"trtlab: interrupted.{kept}", file=sys.stderr)
        return INTERRUPTED
    except Exception:  # Python's own exit status for this would say that failures were found
        print(f"{traceback.format_exc()}trtlab: this is a bug in trtlab, and no fault of TensorRT's.", file=sys.stderr)
        return TRTLAB_BUG
    return status or (PIPE_CLOSED if output.is_closed else NO_FAILURE)
