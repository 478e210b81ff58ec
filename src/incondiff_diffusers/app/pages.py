"""Which pages are open. One that is closed keeps its pictures for a while, since it may only be reloading."""

import threading
from collections.abc import Callable

GRACE_SECONDS = 300.0
"""How long a closed page can come back. Longer keeps its pictures on the disk longer."""


class Pages:
    """Each load of a page is a visit, and a duplicated tab is a second one. `forget` is told of a page that is gone."""

    def __init__(self, forget: Callable[[str], None]) -> None:
        self._forget = forget
        self._visits: dict[str, set[str]] = {}
        self._timers: dict[str, threading.Timer] = {}
        self._lock = threading.Lock()

    def open(self, page: str, visit: str) -> bool:
        """Return whether the page was here before, and still has its pictures."""
        with self._lock:
            is_known = page in self._visits
            self._visits.setdefault(page, set()).add(visit)
        return is_known

    def close(self, page: str, visit: str) -> None:
        """After a reload, this may come later than the next visit's `open`."""
        with self._lock:
            self._visits.get(page, set()).discard(visit)
            if earlier := self._timers.get(page):
                earlier.cancel()
            self._timers[page] = timer = threading.Timer(GRACE_SECONDS, self._expire, [page])
            timer.daemon = True
            timer.start()

    def _expire(self, page: str) -> None:
        with self._lock:
            self._timers.pop(page, None)
            if not self._visits.get(page):
                self._visits.pop(page, None)
                self._forget(page)
