"""The limiters of one API process. To avoid deadlock, a request acquires them in the order of their definition."""

from collections.abc import Hashable

from starlette.types import Scope

from kernelyard_api.access.identity import IDENTITY_SCOPE_KEY
from kernelyard_api.capacity.jobs import JobRunner
from kernelyard_api.capacity.limiter import FairLimiter, Throttle
from kernelyard_api.capacity.reply_files import ReplyFiles
from kernelyard_api.settings import ApiSettings
from kernelyard_store.db.database import Database


def get_user_key(scope: Scope) -> Hashable:
    """Returns the key that identifies an authenticated request's user in each limiter."""
    identity = scope.get(IDENTITY_SCOPE_KEY)
    return scope.get("path_params", {}).get("workspace"), identity and identity.subject


class Budgets:
    def __init__(self, settings: ApiSettings, db: Database) -> None:
        self.stall_timeout = settings.api_stall_timeout
        # Bytes of JSON request bodies: on disk while they are received, and in memory while they are parsed.
        self.json_disk = FairLimiter(256 << 20, 64 << 20)
        self.json_memory = FairLimiter(8 << 20, 4 << 20)
        # Bytes of temporary files for notebook imports and publications.
        self.upload_disk = FairLimiter(settings.api_spool_bytes // 4, settings.api_spool_bytes // 16)
        self.reply_files = ReplyFiles(FairLimiter(settings.api_spool_bytes, settings.api_spool_bytes // 2))
        self.small_renders = FairLimiter(2, 1)
        # A time slice uses at most one pooled connection, so the other connections stay free for small requests.
        self.database = Throttle(min(2, settings.database_connections), idle_ratio=2)
        self.jobs = JobRunner(settings, db, self.database)
        self.network = Throttle(1, idle_ratio=2)
