"""Connects to the database for the duration of one command."""

from collections.abc import Awaitable, Callable
lazy import asyncio

from kernelyard.errors import KernelyardError
from kernelyard_admin.settings_errors import translate_settings_errors
lazy from kernelyard_store.db.database import Database
lazy from kernelyard_store.db.migrations import migrate_database
lazy from kernelyard_store.errors import ConstraintError, DatabaseUnavailableError, RequestError, SchemaMissingError
lazy from kernelyard_store.settings import StoreSettings

_SETTINGS_ADVICE = "This command connects to the database. In a cluster, run it with `kubectl exec` in an operator pod."
# These commands may scan all history, which takes longer than the servers' statements.
_MIN_STATEMENT_TIMEOUT_SECONDS = 120


def run_with_database[Result](operation: Callable[[Database], Awaitable[Result]], *, migrate: bool = False) -> Result:
    """Returns the result of `operation`, and converts store errors to KernelyardError."""

    async def connect_and_run() -> Result:
        with translate_settings_errors(_SETTINGS_ADVICE):
            settings = StoreSettings()
        settings.database_timeout = max(settings.database_timeout, _MIN_STATEMENT_TIMEOUT_SECONDS)
        if migrate:
            await migrate_database(settings)
        async with Database.open(settings) as db:
            return await operation(db)

    try:
        return asyncio.run(connect_and_run())
    except SchemaMissingError as error:
        message = "The database lacks this release's tables, routines or grants. Starting the API installs the schema."
        raise KernelyardError(f"{message} ({error})") from error
    except DatabaseUnavailableError as error:
        raise KernelyardError(f"Cannot use the database at KERNELYARD_DATABASE_URL: {error}") from error
    except (RequestError, ConstraintError) as error:
        raise KernelyardError(str(error)) from error
