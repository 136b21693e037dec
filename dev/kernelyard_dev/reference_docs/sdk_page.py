"""Renders docs/sdk.md from the SDK's signatures and docstrings."""

import inspect
import re
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from typing import Any, is_typeddict

from kernelyard import errors, models
from kernelyard.agents.images import Image
from kernelyard.agents.results import EvalResult
from kernelyard.agents.scratch import AsyncKernel
from kernelyard.async_client import AsyncClient
from kernelyard.resources.access import AccessMethods
from kernelyard.resources.executions import ExecutionMethods
from kernelyard.resources.files import AsyncFiles
from kernelyard.resources.notebooks import AsyncNotebooks
from kernelyard.resources.packages import AsyncPackages
from kernelyard.resources.sessions import SessionMethods
from kernelyard.resources.terminal import Terminal
from kernelyard.resources.variables import AsyncVariables
from kernelyard_dev.reference_docs.markdown import format_table

_INTRODUCTION = """# SDK reference

`kernelyard.Client` is synchronous and thread-safe. Create a new one after a fork. `kernelyard.AsyncClient` has the same
methods: await each call, except that an `Iterator` takes `async for` and a `ContextManager` takes `async with`.
[The API](api.md) and [agents](agents.md) have examples.

## Installation

[The client alone](api.md#installing-the-client) is the distribution `kernelyard-client`, and the full installation is
`kernelyard`. Install only one of them in an environment. Both contain the `kernelyard` package and command, so
uninstalling either removes files that the other needs. To repair that, reinstall the remaining one with
`--force-reinstall`.

The client needs no POSIX feature, except for `kernelyard shell`, which does not work on Windows. The tests simulate
Windows by removing POSIX-only modules and attributes. They do not run on Windows itself."""
# (heading, the object that the methods are called on, class)
_METHOD_SECTIONS = (
    ("Client", "client", AsyncClient),
    ("Sessions", "client", SessionMethods),
    ("Executions", "client", ExecutionMethods),
    ("Access", "client", AccessMethods),
    ("Files", "client.files", AsyncFiles),
    ("Packages", "client.packages", AsyncPackages),
    ("Notebooks", "client.notebooks", AsyncNotebooks),
    ("Variables", "client.variables", AsyncVariables),
    ("Scratch kernel", "kernel", AsyncKernel),
    ("Terminal", "terminal", Terminal),
)
# The page shows the types of the synchronous client, and expands aliases.
_TYPE_REPLACEMENTS = {
    "AsyncGenerator": "Iterator",
    "AbstractAsyncContextManager": "ContextManager",
    "AsyncKernel": "Kernel",
    "ToolHandlers": "Mapping[str, Callable]",
}
_MAX_SIGNATURE_WIDTH = 100


def _get_docstring(name: str, definition: Any) -> str:
    if not definition.__doc__:
        raise ValueError(f"{name} is part of the public SDK, and has no docstring.")
    return inspect.cleandoc(definition.__doc__)


def _render_signature(name: str, function: Any) -> str:
    signature = inspect.signature(function, annotation_format=Format.STRING)
    signature = signature.replace(parameters=[value for key, value in signature.parameters.items() if key != "self"])
    text = signature.format(max_width=_MAX_SIGNATURE_WIDTH - len(name), quote_annotation_strings=False)
    text = re.sub(r"\w+", lambda word: _TYPE_REPLACEMENTS.get(word[0], word[0]), text)
    return f"```text\n{name}{text}\n```"


def _render_methods(heading: str, receiver: str, cls: type) -> Iterator[str]:
    yield f"## {heading}"
    if cls is AsyncClient:
        yield _render_signature("Client", cls)
    yield _get_docstring(cls.__name__, cls)
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            yield f"### `{receiver}.{name}`"
            yield _render_signature(name, method)
            yield _get_docstring(method.__qualname__, method)


def _render_model(cls: type) -> Iterator[str]:
    yield f"### `{cls.__name__}`"
    yield _get_docstring(cls.__name__, cls) + (" This is a `dict`." if is_typeddict(cls) else "")
    field_types: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        field_types |= get_annotations(base, format=Format.STRING)
    rows = ((f"`{name}`", f"`{field_type}`") for name, field_type in field_types.items())
    yield format_table(("Field", "Type"), rows)
    for name, member in vars(cls).items():
        if isinstance(member, property):
            yield f"Property `{name}`: {_get_docstring(f'{cls.__name__}.{name}', member)}"


def render_sdk_page() -> str:
    """Raises ValueError if a public class, method or property has no docstring."""
    blocks = [_INTRODUCTION]
    for section in _METHOD_SECTIONS:
        blocks += _render_methods(*section)
    blocks += ["## Results of `eval`", *_render_model(EvalResult), *_render_model(Image)]
    blocks += ["## Models", _get_docstring("models", models), "Import them from `kernelyard.models`."]
    for name in models.__all__:
        blocks += _render_model(getattr(models, name))
    blocks += ["## Exceptions", _get_docstring("errors", errors), "Import them from `kernelyard`."]
    for name, member in vars(errors).items():
        if isinstance(member, type) and issubclass(member, errors.KernelyardError):
            blocks += [f"### `{name}`", _get_docstring(name, member)]
    return "\n\n".join(blocks)
