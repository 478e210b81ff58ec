"""Files that are sound but cannot be read, told by how they begin, so that a refusal says what they are."""

import re

from ..base.errors import InputError

_EXPORT = "export it as a 16-bit TIFF, a PNG or a JPEG"
_VIDEO = (
    rb"....ftyp(iso|mp4|qt  |M4V|3g|avc1|XAVC|MSNV|dash)|....(moov|mdat|wide)|\x1aE\xdf\xa3|RIFF....AVI "
    rb"|FLV\x01|\0\0\x01[\xb3\xba]|0&\xb2u|(....)?G(.{187}G|.{191}G){4}"
)
_UNREAD = {
    _VIDEO: "a video; use `incondiff video`, or choose a frame with --time (`read_frame`)",
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"JPEG XL, which is not supported; {_EXPORT}",
    rb"II\xbc": f"JPEG XR, which is not supported; {_EXPORT}",
    rb"v/1\x01": f"OpenEXR, which is not supported; {_EXPORT}",
    rb"#\?(RADIANCE|RGBE)": f"Radiance HDR, which is not supported; {_EXPORT}",
    rb"PF\s|P7\s": f"a colour PFM or a PAM, which is not supported; {_EXPORT}",
    rb"SDPX|XPDS|\x80\x2a\x5f\xd7|\xd7\x5f\x2a\x80": f"DPX or Cineon, which is not supported; {_EXPORT}",
    rb"8BPS(\0\x02|.{18}\0[\x10\x20])": f"a large or deep Photoshop document, which is not supported; {_EXPORT}",
    rb"gimp xcf": f"a GIMP document; {_EXPORT}",
    rb"%PDF": f"a PDF document; {_EXPORT}",
    rb"PK\x03\x04": "a ZIP archive or an editor's document; unpack or export the picture in it",
    rb"(?i)\s*<(!doctype html|html)": "a web page; download the picture itself",
    rb"\s*(<.{0,1000})?<svg": "an SVG drawing; export it as PNG",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the picture with `git lfs pull`",
}
"""For the first bytes of a file, what it is and what to do."""


def is_video(header: bytes) -> bool:
    return bool(re.match(_VIDEO, header, re.DOTALL))


def refuse_unread_format(header: bytes, label: str) -> None:
    """Refuse by its name a file that Pillow has failed on, if its format is known."""
    for start, kind in _UNREAD.items():
        if re.match(start, header, re.DOTALL):
            raise InputError(f"{label} is {kind}")
