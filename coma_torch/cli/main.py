"""The entry point."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from coma_torch.cli.config import parse
from coma_torch.runtime.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 2 for bad input, 1 for a failing system and 130 for Ctrl-C."""
    try:
        arguments = parse(argv)
        command = _imported(f"coma_torch.cli.commands.{arguments.command}")
        with import_module("coma_torch.cli.session").session(arguments) as current:
            command.run(current)
    except InputError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}. No file was left half written.", 1)
    except MemoryError:
        return _fail("Out of memory. Try fewer faces or settings, a smaller --batch-size, or another --device.", 1)
    except KeyboardInterrupt:
        return _fail(
            "Stopped. No file is half written. The same command finishes the job, and resumes from its --out.", 130
        )
    return 0


def _imported(name: str) -> ModuleType:
    """Import without the garbage collector, which would walk torch's million lasting objects again and again."""
    if name not in sys.modules:
        gc.disable()
        import_module(name)
        gc.freeze()
        gc.enable()
        atexit.register(_unfreeze_for_triton)
    return sys.modules[name]


def _unfreeze_for_triton() -> None:
    """Triton's bindings, which training imports, would report their frozen objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()


def _fail(message: str, status: int) -> int:
    print(f"coma: {message}", file=sys.stderr)
    return status
