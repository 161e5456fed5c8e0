"""The error that users see."""

from collections.abc import Sequence

_MOST_LISTED = 50


class InputError(ValueError):
    """Something that the user gave cannot be used. The message says what, where and why."""


def refuse(problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        lines = [f"{len(problems)} problems:", *problems[:_MOST_LISTED]]
        if len(problems) > _MOST_LISTED:
            lines.append(f"... and {len(problems) - _MOST_LISTED} more")
        raise InputError("\n  ".join(lines))


def require(condition: object, message: str) -> None:
    """Raise the message unless the condition holds."""
    if not condition:
        raise InputError(message)


def missing_extra(purpose: str, extra: str) -> InputError:
    """The error for an optional dependency that is not installed."""
    return InputError(f'{purpose} needs the "{extra}" extra. In the checkout, run: pip install ".[{extra}]"')
