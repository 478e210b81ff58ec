"""Pictures kept on disk between the passes over a clip, so that memory does not grow with its length."""

import math
import os
import zlib
from collections.abc import Iterator
from typing import IO

import cv2
import numpy as np

_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 97, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


class Shelf:
    """Masks, 8-bit pictures (JPEG) or deeper ones (PNG) by frame number. Several shelves may share one file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int, tuple[int, ...] | None]] = {}

    def another(self) -> "Shelf":
        """An empty shelf in the same file."""
        return Shelf(self._file)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._places))

    def __contains__(self, number: int) -> bool:
        return number in self._places

    def __setitem__(self, number: int, picture: np.ndarray) -> None:
        if is_mask := picture.dtype == bool:
            data = zlib.compress(np.packbits(picture).tobytes(), 1)
        elif picture.dtype == np.uint16:
            data = cv2.imencode(".png", picture)[1].tobytes()
        else:
            data = cv2.imencode(".jpg", picture, _JPEG)[1].tobytes()
        self._places[number] = (
            self._file.seek(0, os.SEEK_END),
            self._file.write(data),
            picture.shape if is_mask else None,
        )

    def __getitem__(self, number: int) -> np.ndarray:
        start, size, mask_shape = self._places[number]
        self._file.seek(start)
        data = self._file.read(size)
        if mask_shape is None:
            return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))
        bits = np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=math.prod(mask_shape))
        return bits.view(bool).reshape(mask_shape)
