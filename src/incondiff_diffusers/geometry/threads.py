"""Work on several views at once. OpenCV and NumPy release Python's lock, and use more cores poorly on one picture."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")
_MOST_THREADS = 6  # Each holds a view's working arrays, so more take more memory.


def thread_count() -> int:
    return max(1, min(cv2.getNumThreads(), _MOST_THREADS))


def for_each(work: Callable[[_Key], _Result], keys: Iterable[_Key]) -> dict[_Key, _Result]:
    """The result for each key, in their order, on as many threads as OpenCV may use."""
    keys = list(keys)
    threads = min(len(keys), thread_count())
    if threads < 2:
        return {key: work(key) for key in keys}
    with ThreadPoolExecutor(threads) as pool:
        return dict(zip(keys, pool.map(work, keys), strict=True))
