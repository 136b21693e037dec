"""Builds and runs small notebooks."""

import json


def build_code_cell(source, **extra_fields):
    return {
        "cell_type": "code",
        "source": source,
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    } | extra_fields


def build_ipynb(*cells, **extra_fields):
    """Returns the content of an .ipynb file. Each cell is a dict, or a string with the source of a code cell."""
    cells = [
        build_code_cell(cell, id=f"c{index}") if isinstance(cell, str) else cell for index, cell in enumerate(cells)
    ]
    return json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells} | extra_fields).encode()


def run_notebook_to_end(client, notebook, *blocks, **options):
    """Runs `blocks` (by default all), waits for the run to end, and returns the notebook with its results."""
    list(client.notebooks.stream(client.notebooks.run(notebook, blocks or None, **options)))
    return client.notebooks.get(notebook)
