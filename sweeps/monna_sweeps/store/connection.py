"""Calls to the store that wait out a short outage and explain a long one."""

from __future__ import annotations

import errno
import itertools
import logging
import sqlite3
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import requests
import sqlalchemy
import urllib3.exceptions

from monna_sweeps.errors import ServiceError
from monna_sweeps.store.location import DATABASE, Location, without_secrets
from monna_sweeps.store.variables import own_variables

# MLflow decides on its telemetry as it is imported, so the other files take it from here.
with own_variables():
    import mlflow

OUTAGE_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 10.0

_FROM_STORE = (OSError, ImportError, sqlite3.Error, sqlalchemy.exc.SQLAlchemyError, mlflow.MlflowException)
_UNANSWERED = (
    ConnectionError,
    TimeoutError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    sqlalchemy.exc.OperationalError,
)

T = TypeVar("T")


class Refused(ServiceError):
    """The store answers, but will not do that."""


class Forbidden(Refused):
    """This user may not do that."""


class RunDeleted(Refused):
    """Someone deleted the run that was being written."""


def sqlite_uri(file: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()


def new_client(uri: str) -> mlflow.MlflowClient:
    """A client, made without MLflow's remarks on how it opens a database."""
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        with own_variables():
            return mlflow.MlflowClient(uri)
    finally:
        logger.setLevel(level)


class Connection:
    """A command gets one from `database`, which checks the store first. A worker, which comes later, makes its own."""

    def __init__(self, location: Location, patience: float = FIRST_CONTACT_SECONDS) -> None:
        self.location = location
        self.file = location.folder / DATABASE if location.folder else None
        """The database of an embedded store. Before the first call, a copy may be put in its place."""
        self.patience = patience
        """How many seconds a call is tried for. After the first answer it is `OUTAGE_SECONDS`."""
        self.hurry = threading.Event()
        """Once it is set, no call is tried twice."""
        self.say: Callable[[str], None] = lambda text: None
        """Tells the user of a wait."""
        self.may_delete = True
        """It is False once the store has refused to delete a file."""

    @cached_property
    def client(self) -> mlflow.MlflowClient:
        """MLflow's client. Use it within `call`."""
        return new_client(sqlite_uri(self.file) if self.file else self.location.uri)

    def call(self, action: Callable[[], T]) -> T:
        """Do something to the store. It may be done twice, so it must be harmless to repeat."""
        start = time.monotonic()
        attempts = itertools.count(1)
        while True:
            try:
                with own_variables():
                    result = action()
            except Exception as error:
                if not (isinstance(error, _FROM_STORE) or _is_from_s3(error)):
                    raise
                waited = time.monotonic() - start
                if not self._may_pass(error) or waited >= self.patience or self.hurry.wait(min(0.1 + waited / 2, 2)):
                    raise self._explained(error, waited) from None
                if next(attempts) == 5:
                    self.say(f"The store is not answering. Trying for up to {self.patience:.0f} s.")
            else:
                self.patience = OUTAGE_SECONDS
                return result

    def _may_pass(self, error: Exception) -> bool:
        """Whether it is an outage, so that the same call may succeed later."""
        causes = list(_causes(error))
        if _is_full(error):
            return False
        if self.location.folder:
            return any(isinstance(cause, sqlite3.OperationalError) and "locked" in str(cause) for cause in causes)
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return False
        if status := _http_status(error):
            return status >= 500 or status in (408, 429)
        return any(isinstance(cause, _UNANSWERED) for cause in causes)

    def _explained(self, error: Exception, waited: float) -> ServiceError:
        *_, innermost = _causes(error)
        cause = without_secrets(str(innermost)).strip().partition("\n")[0][:300]
        store, again = f"The store at {self.location}", "then run the same command again."
        if _is_full(error):
            return ServiceError(f"{store} is on a full disk. Free some space, {again}")
        if self._may_pass(error):
            return ServiceError(
                f"{store} has not answered for {waited:.0f} s ({cause}). "
                f"Check that MLflow, its database and its artifact store are up and have disk space, {again}"
            )
        kind = Forbidden if _http_status(error) in (401, 403) else Refused
        return kind(f"{store} cannot be used ({cause}). Mend that, {again}")


def _is_from_s3(error: BaseException) -> bool:
    """Told by name, since boto is installed only where it is used."""
    return any(kind.__module__.startswith(("botocore", "boto3", "s3transfer")) for kind in type(error).__mro__)


def _http_status(error: Exception) -> int | None:
    for cause in filter(_is_from_s3, _causes(error)):
        if isinstance(answer := getattr(cause, "response", None), dict):
            return answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    return error.get_http_status_code() if isinstance(error, mlflow.MlflowException) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_full(error: Exception) -> bool:
    return any(
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(cause)
        for cause in _causes(error)
    )
