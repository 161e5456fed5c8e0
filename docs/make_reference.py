"""Write reference.md from the docstrings of the public names: python docs/make_reference.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import coma_torch as coma

PAGE = Path(__file__).with_name("reference.md")
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example|Options):\n((?:    .*\n|\n)*)", re.MULTILINE)


def as_markdown(docstring: str) -> str:
    def section(match: re.Match) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        if title in ("Returns", "Yields"):
            return f"**{title}** {' '.join(body.split())}\n\n"
        items = re.split(r"\n(?=\S)", body)
        listed = [re.sub(r"^([^:]+):", r"- `\1`:", " ".join(item.split())) for item in items]
        return f"**{'Arguments' if title == 'Args' else title}**\n\n" + "\n".join(listed) + "\n\n"

    return SECTION.sub(section, docstring + "\n").strip()


def signature(function) -> str:
    """The names of its arguments, with the defaults that are plain values. Editors show the types."""
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        is_plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if is_plain else "=..."
        if name != "self":
            words.append(f"{stars}{name}{default}")
    return f"({', '.join(words)})"


def entries(name: str, export: object) -> Iterator[str]:
    if inspect.ismodule(export):
        yield f"## {name}\n\n{as_markdown(inspect.getdoc(export))}"
        for member in sorted(export.__all__):
            yield from entries(f"{name}.{member}", getattr(export, member))
    elif isinstance(export, dict):
        yield f"## {name}\n\nBy name: {', '.join(f'`{key}`' for key in export)}."
    elif not callable(export):
        yield f"## {name}\n\n`{export!r}`"
    else:
        call = "" if export is coma.InputError else f"`{name}{signature(export)}`\n\n"
        yield f"## {name}\n\n{call}{as_markdown(inspect.getdoc(export))}"
        if inspect.isclass(export):
            yield from members(name, export)


def members(name: str, own_class: type) -> Iterator[str]:
    """Those that it documents itself. The others are its base class's."""
    for member, value in vars(own_class).items():
        function = getattr(value, "fget", None) or getattr(value, "func", None) or getattr(value, "__func__", value)
        if not member.startswith("_") and inspect.isfunction(function) and function.__doc__:
            is_called = callable(value) or isinstance(value, classmethod)
            call = signature(function) if is_called else ""
            yield f"### `{name}.{member}{call}`\n\n{as_markdown(inspect.getdoc(function))}"


def reference() -> str:
    names = sorted(coma.__all__, key=str.lower)
    index = ", ".join(f"[{name}](#{name.lower()})" for name in names)
    intro = "Every public name of `import coma_torch as coma`. `make docs` writes this page from the docstrings."
    body = [text for name in names for text in entries(name, getattr(coma, name))]
    return "\n\n".join(["# Reference", intro, index, *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
