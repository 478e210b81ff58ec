"""Taking the place where a photo was shot out of its metadata."""

import re
from dataclasses import replace

from PIL.ExifTags import IFD

from ..images import Photo
from ..images.exif import load_exif

_PLACE = re.compile(r"GPS|Latitude|Longitude|Location|Geo|:City|:State|Province|Country", re.IGNORECASE)
"""Words by which XMP and PNG text name coordinates and addresses."""
_IPTC_PLACES = 26, 27, 90, 92, 95, 100, 101
"""The data sets for the code and name of a location, and for the city, sublocation, state and country."""


def without_location(photo: Photo) -> Photo:
    """Drop GPS and IPTC places. Makers have their own XMP fields, so a packet or text with a place goes whole."""
    info, exif = dict(photo.info), load_exif(photo.info.get("exif"))
    exif.pop(IFD.GPSInfo, None)
    info["exif"] = exif.tobytes()
    if _PLACE.search(info.get("xmp", b"").decode()):
        del info["xmp"]
    info["text"] = {key: text for key, text in info.get("text", {}).items() if not _PLACE.search(f":{key} {text}")}
    if iptc := info.get("iptc"):
        texts = {number: values for number, values in iptc.texts.items() if number not in _IPTC_PLACES}
        info["iptc"] = replace(iptc, texts=texts)
    return replace(photo, info=info)
