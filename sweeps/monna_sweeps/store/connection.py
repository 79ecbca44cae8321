"""Calls to the store that ride out a short outage and explain a long one."""

from __future__ import annotations

import errno
import itertools
import sqlite3
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from monna_sweeps.errors import ServiceError
from monna_sweeps.store import embedded, migration, mlflow_internals
from monna_sweeps.store.location import DATABASE, Location, without_secrets
from monna_sweeps.store.variables import own_variables

if TYPE_CHECKING:
    from mlflow import MlflowClient

OUTAGE_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 10.0

# Shorter than Ray takes to give a node up, and than a lease lasts.
_SILENCE_SECONDS = 10.0

T = TypeVar("T")


class RunDeleted(ServiceError):
    """Someone deleted the run that was being written."""


class Forbidden(ServiceError):
    """The store answers, but this user may not do that."""


class Connection:
    def __init__(self, location: Location, patience: float = FIRST_CONTACT_SECONDS) -> None:
        self.location = location
        self.database = location.folder / DATABASE if location.folder else None
        """Of an embedded store. A reader may put a migrated copy in its place."""
        self.may_delete = True
        self.after_silence: Callable[[], None] = lambda: None
        """Runs before the first call after a long silence, and may forbid it by raising."""
        self._heard_at = time.monotonic()
        self.patience = patience
        self.hurry = threading.Event()
        """Once set, no call is tried twice."""
        self.say: Callable[[str], None] = lambda text: None

    @cached_property
    def client(self) -> MlflowClient:
        from mlflow import MlflowClient

        if self.location.is_database:
            migration.require_current(self.location)
        return MlflowClient(embedded.uri(self.database) if self.database else self.location.uri)

    def preload(self) -> None:
        """Spend now the seconds that MLflow takes to import. It asks the store nothing."""
        mlflow_internals.load(with_database=bool(self.database or self.location.is_database))

    def call(self, action: Callable[[], T]) -> T:
        """Do something to the store. It may be done twice, so it must be harmless to repeat."""
        start = time.monotonic()
        attempts = itertools.count(1)
        while True:
            asked_at = time.monotonic()
            try:
                with own_variables():
                    if asked_at - self._heard_at > _SILENCE_SECONDS:
                        self.after_silence()
                    result = action()
            except Exception as error:
                if not _is_from_store(error):
                    raise
                waited = time.monotonic() - start
                if not self._may_pass(error) or waited >= self.patience or self.hurry.wait(min(0.1 + waited / 2, 2)):
                    raise self._explained(error, waited) from None
                if next(attempts) == 5:
                    self.say(f"The store is not answering. Trying for up to {self.patience:.0f} s.")
            else:
                self.patience, self._heard_at = OUTAGE_SECONDS, asked_at
                return result

    def _may_pass(self, error: Exception) -> bool:
        causes = list(_causes(error))
        if _is_full(error):
            return False
        if self.location.folder:
            return any(isinstance(cause, sqlite3.OperationalError) and "locked" in str(cause) for cause in causes)
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return False
        if status := _status(error):
            return status >= 500 or status in (408, 429)
        return any(map(_is_unanswered, causes))

    def _explained(self, error: Exception, waited: float) -> ServiceError:
        if mlflow_internals.is_about_deleted_run(error):
            return RunDeleted("Its run was deleted while it ran. The next `monna run` starts it afresh.")
        *_, innermost = _causes(error)
        cause = without_secrets(str(innermost)).strip().partition("\n")[0][:300]
        if _is_full(error):
            problem, remedy = "is on a full disk", "Free some space"
        elif self._may_pass(error):
            problem, remedy = (
                f"has not answered for {waited:.0f} s ({cause})",
                "Check that MLflow, its database and its artifact store are up and have disk space",
            )
        else:
            problem, remedy = f"cannot be used ({cause})", "Mend that"
        kind = Forbidden if _status(error) == 403 else ServiceError
        return kind(f"The store at {self.location} {problem}. {remedy}, then run the same command again.")


def _is_from_store(error: Exception) -> bool:
    if isinstance(error, OSError | sqlite3.Error | ImportError) or _is_from_s3(error):
        return True
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    return isinstance(error, MlflowException | SQLAlchemyError)


def _is_unanswered(error: BaseException) -> bool:
    from requests import RequestException
    from sqlalchemy.exc import OperationalError
    from urllib3.exceptions import HTTPError

    return isinstance(error, RequestException | HTTPError | ConnectionError | TimeoutError | OperationalError)


def _is_from_s3(error: BaseException) -> bool:
    """By name, since boto is installed only where it is used."""
    return any(kind.__module__.startswith(("botocore", "boto3", "s3transfer")) for kind in type(error).__mro__)


def _status(error: Exception) -> int | None:
    """Of HTTP, if there was an answer."""
    import requests
    from mlflow.exceptions import MlflowException

    for cause in filter(_is_from_s3, _causes(error)):
        if isinstance(answer := getattr(cause, "response", None), dict):
            return answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    return error.get_http_status_code() if isinstance(error, MlflowException) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_full(error: Exception) -> bool:
    return any(
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(cause)
        for cause in _causes(error)
    )
