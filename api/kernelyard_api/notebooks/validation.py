"""Validates all content that enters a notebook against nbformat 4.5, so that every export is a valid file."""

from typing import Any

import msgspec
import pydantic_core

from kernelyard_api.content.json_writer import JsonObject
from kernelyard_store.errors import InvalidRequestError, RequestError
from kernelyard_store.notebooks.models import BlockContent

NBFORMAT_MINOR = 5


def build_invalid_notebook_error(message: str) -> RequestError:
    return InvalidRequestError("InvalidNotebook", message)


def encode_sorted_json(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def build_notebook(metadata: Any, cells: list[Any]) -> JsonObject:
    return {"nbformat": 4, "nbformat_minor": NBFORMAT_MINOR, "metadata": metadata, "cells": cells}


def validate_document(description: str, document: JsonObject) -> None:
    # Imported here, because importing nbformat would noticeably slow the API's startup.
    from nbformat.validator import iter_validate

    for error in iter_validate(document, version=4, version_minor=NBFORMAT_MINOR):
        path = [str(part)[:64] for part in error.absolute_path]
        location = ".".join(path[2:] if path[:1] == ["cells"] else path)
        cause = error.message if len(error.message) < 200 else f"{error.message[:80]} … {error.message[-100:]}"
        if error.validator == "oneOf":
            cause = "it is of a type that nbformat 4 does not allow here"
        raise build_invalid_notebook_error(
            f"{description} is not valid{f' at {location}' if location else ''}: {cause}. Correct it and try again."
        )


def _round_trip_json(description: str, value: JsonObject) -> Any:
    """Encodes and parses `value`, so that JSON from a request has the same limits as an imported file."""
    try:
        return pydantic_core.from_json(encode_sorted_json(value))
    except ValueError, RecursionError:
        raise build_invalid_notebook_error(
            f"{description} contains an unpaired surrogate, or is nested too deeply."
        ) from None


def validate_notebook_metadata(metadata: JsonObject) -> str:
    validate_document("The notebook", _round_trip_json("The metadata", build_notebook(metadata, [])))
    return encode_sorted_json(metadata)


def build_cell(
    block_id: str, cell_type: str, source: str, metadata: JsonObject, attachments: JsonObject | None
) -> JsonObject:
    """Returns an nbformat cell without outputs."""
    cell: JsonObject = {"id": block_id, "cell_type": cell_type, "source": source, "metadata": metadata}
    if attachments is not None:
        cell["attachments"] = attachments
    return cell | ({"outputs": [], "execution_count": None} if cell_type == "code" else {})


def build_block_content(cell: JsonObject) -> BlockContent:
    attachments = encode_sorted_json(cell["attachments"]) if "attachments" in cell else None
    return BlockContent(cell["cell_type"], cell["source"].encode(), encode_sorted_json(cell["metadata"]), attachments)


def validate_block_content(
    cell_type: str, source: str, metadata: JsonObject, attachments: JsonObject | None
) -> BlockContent:
    cell = build_cell("block", cell_type, source, metadata, attachments)
    validate_document("The block", _round_trip_json("The block", build_notebook({}, [cell])))
    return build_block_content(cell)
