"""The errors that a relay operation returns to its caller."""

import errno

import msgspec

_DISK_FULL = (409, "DiskFull", "The session's volume is full. Delete some files.")
_PERMISSION_DENIED = (403, "PermissionDenied", "The session's user has no permission for this operation on the path.")
_ERRORS_BY_ERRNO = {
    errno.ENOENT: (404, "FileNotFound", "The session has no such file or directory."),
    errno.ENOTDIR: (409, "NotADirectory", "A component of the path is not a directory."),
    errno.EISDIR: (409, "NotAFile", "The path names a directory, not a file."),
    errno.ENOTEMPTY: (409, "DirectoryNotEmpty", "The directory is not empty. Delete it with recursive=true."),
    errno.ENAMETOOLONG: (422, "InvalidPath", "A component of the path is longer than 255 bytes."),
    errno.ENOSPC: _DISK_FULL,
    errno.EDQUOT: _DISK_FULL,
    errno.EACCES: _PERMISSION_DENIED,
    errno.EPERM: _PERMISSION_DENIED,
    errno.EROFS: _PERMISSION_DENIED,
}


class RelayError(Exception):
    """The API returns `status`, `reason` and `message` in its HTTP response."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self._fields = {"status": status, "reason": reason, "message": message}

    def encode_reply(self, **extra_fields: str) -> bytes:
        return msgspec.json.encode({"refused": self._fields | extra_fields})


def convert_os_error(error: OSError) -> RelayError:
    default = (409, "SystemError", f"A system call failed in the sandbox: {error.strerror}.")
    return RelayError(*_ERRORS_BY_ERRNO.get(error.errno or 0, default))
