"""A future whose error cannot go unseen."""

import sys
import traceback
import weakref
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")


class WatchedFuture(Future[_T]):
    """An error that nobody has asked for goes to stderr, when the future is collected or at exit."""

    _report: "weakref.finalize[Any, Any] | None" = None

    def set_exception(self, exception: BaseException | None) -> None:
        # As text, since the error's traceback would keep the future alive.
        self._report = weakref.finalize(self, _show, "".join(traceback.format_exception(exception)))
        super().set_exception(exception)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if self._report:
            self._report.detach()
        return error

    def result(self, timeout: float | None = None) -> _T:
        self.exception(timeout)
        return super().result()


def _show(text: str) -> None:
    sys.stderr.write(f"A function given to spawn failed, and nothing raised its error:\n{text}")
