"""The objects that all requests of one API process share."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from kernelyard_api.access.denial_audit import DenialAuditor
from kernelyard_api.access.identity import IdentityResolver
from kernelyard_api.access.rate_limiter import RateLimiter
from kernelyard_api.capacity.budgets import Budgets
from kernelyard_api.settings import ApiSettings
from kernelyard_store.db.database import Database
from kernelyard_store.db.notifications import NotificationListener

# The longest delay before a waiting request detects a change whose notification was lost.
POLL_SECONDS = 1.0


@dataclass(frozen=True)
class AppState:
    settings: ApiSettings
    db: Database
    listener: NotificationListener
    identity_resolver: IdentityResolver
    rate_limiter: RateLimiter
    denial_auditor: DenialAuditor
    budgets: Budgets
    # Long polls and streams end when this returns True, so that they do not delay the shutdown.
    is_shutting_down: Callable[[], bool]


def get_app_state(connection: HTTPConnection) -> AppState:
    state: AppState = connection.app.state.app_state
    return state


def get_database(connection: HTTPConnection) -> Database:
    return get_app_state(connection).db
