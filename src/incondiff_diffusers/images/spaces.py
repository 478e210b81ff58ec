"""Colour that a file gives as numbers (`nclx`, `cICP`, `gAMA`), as an ICC profile, which every format can carry."""

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base.errors import InputError
from .curves import CURVES, HLG, PQ, srgb_light

Codes = tuple[int, int]
"""The primaries and the transfer function, as ITU-T H.273 numbers them."""

HDR = {PQ: "PQ", HLG: "HLG"}
WIDE_GAMUTS = 9, 11, 12
_D65, _D50 = (0.3127, 0.3290), np.array([0.9642, 1.0, 0.8249])
_P3, _SMPTE = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06), (0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
_PRIMARIES = {
    1: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, *_SMPTE),
    7: (*_D65, *_SMPTE),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
"""For each H.273 code, the x and y of white, red, green and blue."""
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_SRGB: Codes = 1, 13
_VIDEO_TRANSFERS, _VIDEO_GAMMA = (1, 6, 7, 14, 15), 1.961
"""BT.709's curve and its kin, and the `gAMA` that FFmpeg writes for them.

They describe a camera. No display undoes them, and doing so would lift the dark tones, so they are shown as sRGB is.
"""
_SIGNAL = np.linspace(0, 1, 1024)
_TRANSFERS: dict[int, Callable[[np.ndarray], np.ndarray]] = dict.fromkeys(_VIDEO_TRANSFERS, srgb_light)
_TRANSFERS |= {4: lambda v: v**2.2, 5: lambda v: v**2.8} | {code: curve.light for code, curve in CURVES.items()}


def colour_of(image: Any, header: bytes, is_grey: bool, label: str) -> dict[str, Any]:
    """The `icc_profile` and the `cicp` of a Pillow image whose file starts with `header`, if numbers give them."""
    info, codes = image.info, image.info.get("cicp")
    chunks = header.partition(b"IDAT")[0] if image.format == "PNG" else b""
    if chunk := re.search(rb"\0\0\0\x04cICP(.)(.).(.)", chunks, re.DOTALL):
        if chunk[3] == b"\0":
            raise InputError(f"{label} has video levels, which viewers show in different ways; export it at full range")
        codes = ord(chunk[1]), ord(chunk[2])
    elif info.get("icc_profile") and not codes:
        return {}
    elif image.format == "AVIF" and (box := re.search(rb"colrnclx(....)", header, re.DOTALL)):
        codes = struct.unpack(">HH", box[1])
    elif nclx := info.get("nclx_profile"):
        codes = nclx["color_primaries"], nclx["transfer_characteristics"]
    if codes:
        return colour_from_codes(codes, is_grey, label)
    gamma, places = info.get("gamma") or 1 / 2.2, info.get("chromaticity", _PRIMARIES[1])
    if abs(gamma * _VIDEO_GAMMA - 1) < 0.001 and "srgb" not in info:
        for primaries in (code for code, own in _PRIMARIES.items() if np.allclose(places, own, atol=0.002)):
            return colour_from_codes((primaries, 1), is_grey, label)
    # Encoders write these two values to mean sRGB.
    if "srgb" in info or (abs(gamma * 2.2 - 1) < 0.01 and np.allclose(places, _PRIMARIES[1], atol=0.002)):
        return {}
    return {"icc_profile": build_profile(_SIGNAL ** (1 / gamma), None if is_grey else places)}


def colour_from_codes(codes: Codes, is_grey: bool, label: str) -> dict[str, Any]:
    primaries, transfer = (usual if code in (0, 2) else code for code, usual in zip(codes, _SRGB, strict=True))
    if (primaries, transfer) == _SRGB:
        return {"icc_profile": None}
    if primaries not in _PRIMARIES or transfer not in _TRANSFERS:
        raise InputError(
            f"{label} has a colour space that is not known (H.273 {primaries}/{transfer}); export it as sRGB"
        )
    if primaries == 1 and transfer in _VIDEO_TRANSFERS:
        return {"icc_profile": None, "cicp": (primaries, transfer)}
    profile = build_profile(_TRANSFERS[transfer](_SIGNAL), None if is_grey else _PRIMARIES[primaries])
    return {"icc_profile": profile, "cicp": (primaries, transfer)}


def build_profile(light: np.ndarray, places: Sequence[float] | None = _PRIMARIES[1]) -> bytes:
    """A version 2 display profile from the `light` of evenly spaced values. Without `places` it is grey."""

    def xyz(values: np.ndarray) -> bytes:
        return b"XYZ \0\0\0\0" + np.rint(values * 65536).astype(">i4").tobytes()

    curve = b"curv" + struct.pack(">II", 0, len(light)) + np.rint(light.clip(0, 1) * 65535).astype(">u2").tobytes()
    name = b"The photo's colour space\0"
    tags = {b"desc": b"desc" + struct.pack(">II", 0, len(name)) + name + bytes(78), b"cprt": b"text\0\0\0\0CC0\0"}
    tags[b"wtpt"] = xyz(_D50)
    if places is None:
        tags[b"kTRC"] = curve
    else:
        x, y = np.reshape(places, (4, 2)).T
        white, colours = np.hsplit(np.stack([x, y, 1 - x - y]) / y, [1])
        adapted = np.linalg.solve(_BRADFORD, (_BRADFORD @ _D50)[:, None] / (_BRADFORD @ white) * _BRADFORD)
        for channel, column in zip(b"rgb", (adapted @ (colours * np.linalg.solve(colours, white).T)).T, strict=True):
            tags |= {bytes([channel]) + b"XYZ": xyz(column), bytes([channel]) + b"TRC": curve}
    start, table, data, offsets = 132 + 12 * len(tags), b"", b"", dict[bytes, int]()
    for signature, content in tags.items():
        if content not in offsets:
            offsets[content], data = start + len(data), data + content + bytes(-len(content) % 4)
        table += signature + struct.pack(">II", offsets[content], len(content))
    space = b"GRAY" if places is None else b"RGB "
    header = struct.pack(
        ">I4xI4s4s4s6H4s28x", start + len(data), 0x02400000, b"mntr", space, b"XYZ ", 2000, 1, 1, 0, 0, 0, b"acsp"
    )
    return (header + xyz(_D50)[8:]).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data
