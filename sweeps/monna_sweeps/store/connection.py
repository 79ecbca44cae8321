"""Calls to the store that ride out a short outage and explain a long one."""

from __future__ import annotations

import errno
import itertools
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from monna_sweeps.errors import ServiceError
from monna_sweeps.store import embedded, mlflow_internals
from monna_sweeps.store.location import DATABASE, Location, without_secrets

OUTAGE_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 10.0

T = TypeVar("T")


class RunDeleted(ServiceError):
    """Someone deleted the run that was being written."""


class Connection:
    def __init__(self, location: Location, patience: float = FIRST_CONTACT_SECONDS) -> None:
        self.location = location
        self.patience = patience
        self.hurry = threading.Event()
        """Once set, no call is tried twice."""
        self.say: Callable[[str], None] = lambda text: None

    @cached_property
    def client(self) -> MlflowClient:
        folder = self.location.folder
        return MlflowClient(embedded.uri(folder / DATABASE) if folder else self.location.uri)

    def call(self, action: Callable[[], T]) -> T:
        """Do something to the store. It may be done twice, so it must be harmless to repeat."""
        start = time.monotonic()
        attempts = itertools.count(1)
        while True:
            try:
                result = action()
            except (MlflowException, OSError, SQLAlchemyError, sqlite3.Error, ImportError) as error:
                waited = time.monotonic() - start
                if not self._may_pass(error) or waited >= self.patience or self.hurry.wait(min(0.1 + waited / 2, 2)):
                    raise self._explained(error, waited) from None
                if next(attempts) == 5:
                    self.say(f"The store is not answering. Trying for up to {self.patience:.0f} s.")
            else:
                self.patience = OUTAGE_SECONDS
                return result

    def _may_pass(self, error: Exception) -> bool:
        causes = list(_causes(error))
        if _is_full(error):
            return False
        if self.location.folder:
            return any(isinstance(cause, sqlite3.OperationalError) and "locked" in str(cause) for cause in causes)
        if isinstance(error, requests.HTTPError) and error.response is not None:
            status = error.response.status_code
        elif isinstance(error, MlflowException):
            status = error.get_http_status_code()
        else:
            return isinstance(error, requests.RequestException)
        return status >= 500 or status in (408, 429)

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
                "Check that MLflow is up and has disk space",
            )
        else:
            problem, remedy = f"cannot be used ({cause})", "Mend that"
        return ServiceError(f"The store at {self.location} {problem}. {remedy}, then run the same command again.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_full(error: Exception) -> bool:
    return any(
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(cause)
        for cause in _causes(error)
    )
