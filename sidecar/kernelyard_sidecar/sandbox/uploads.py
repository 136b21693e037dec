"""Names the temporary files of uploads, and removes those that an earlier sandbox left on the volume."""

import asyncio
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelyard_sidecar.sandbox import environment

TEMPORARY_PREFIX = ".kernelyard-upload-"


class UploadTracker:
    """A marker file exists only while the volume has no partial upload, so most starts skip the scan."""

    def __init__(self, files_directory: Path) -> None:
        self._files_directory = files_directory
        self._marker_file = files_directory / environment.STATE_DIRECTORY / "no-partial-uploads"
        self._process_prefix = f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}-"
        self._active_count = 0
        self._may_have_stale_files = not os.path.exists(self._marker_file)

    @contextmanager
    def track_upload(self) -> Iterator[str]:
        """Yields the name for the upload's temporary file, which the caller renames or removes."""
        self._active_count += 1
        try:
            with suppress(OSError):
                self._marker_file.unlink()
            yield self._process_prefix + secrets.token_hex(8)
        finally:
            self._active_count -= 1
            self._restore_marker()

    async def remove_partial_uploads(self) -> None:
        if self._may_have_stale_files:
            await asyncio.to_thread(self._remove_stale_files)
            self._may_have_stale_files = False
            self._restore_marker()

    def _restore_marker(self) -> None:
        if not self._active_count and not self._may_have_stale_files:
            # If this fails, as on a full volume, the next start repeats the scan.
            with suppress(OSError):
                self._marker_file.touch()

    def _remove_stale_files(self) -> None:
        for directory, subdirectories, names in os.walk(self._files_directory):
            # Another session may be uploading to a volume that is mounted below this one.
            subdirectories[:] = [name for name in subdirectories if not os.path.ismount(os.path.join(directory, name))]
            for name in names:
                if name.startswith(TEMPORARY_PREFIX) and not name.startswith(self._process_prefix):
                    with suppress(OSError):
                        os.unlink(os.path.join(directory, name))
