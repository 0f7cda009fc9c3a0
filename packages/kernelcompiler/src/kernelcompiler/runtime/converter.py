"""Turning what a kernel is given into the backend's own arrays, at each launch."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

_MAX_TABLES = 256


class Converter:
    """The front end makes sources that call `table`, `record` and `adopt`."""

    max_table_bytes = 4096

    def __init__(self, backend: ki.Backend) -> None:
        self._backend = backend
        self._local = threading.local()  # Sharing tables would take a wait, which may raise in a guard.
        # Sources compare these by identity, and each access to a method makes a new object.
        self.table, self.record = self._table, self._record
        self.adopt: Callable[[Any], Any] = backend.adopt
        """A backend may put a quicker one here, whose result need last only for one launch."""
        self.upload: Callable[[Any], ki.DeviceArray] = functools.partial(ki.asarray, backend)
        """Makes a table, which outlasts the launch."""

    def _table(self, host: Any) -> ki.DeviceArray | None:
        """A device's copy of a small host array, as it is now."""
        if host.nbytes > self.max_table_bytes:
            return None
        key = host.dtype, host.shape, host.tobytes()
        tables: dict[Any, ki.DeviceArray] = vars(self._local).setdefault("tables", {})
        if key not in tables:
            if len(tables) >= _MAX_TABLES:
                tables.clear()
            tables[key] = self.upload(host)
        return tables[key]

    def _record(self, record: np.void) -> Any:
        host = np.array(record)
        host.flags.writeable = False
        return host if self._backend.capabilities.host_arrays else self._table(host)
