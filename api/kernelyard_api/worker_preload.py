"""The fork server imports this module once, so that a worker process starts in milliseconds."""

import gc

from kernelyard_api import settings  # noqa: F401
from kernelyard_api.capacity import processes  # noqa: F401
from kernelyard_api.content import block_contents, executions, publications  # noqa: F401
from kernelyard_api.notebooks import editing, ipynb_export, ipynb_import, view  # noqa: F401
from kernelyard_api.rendering import output_selection, renderers  # noqa: F401

# Garbage collection in a worker would otherwise copy every inherited memory page.
gc.freeze()
