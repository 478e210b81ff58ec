"""Results are marked in their EXIF data, so that a later run does not take one for a photo of the place."""

from dataclasses import replace

from PIL.ExifTags import Base

from .exif import load_exif
from .photo import Photo

NAME = "incondiff"


def signed(photo: Photo) -> Photo:
    """The photo with our name after that of the software that made it."""
    if is_signed(photo):
        return photo
    exif = load_exif(photo.info.get("exif"))
    exif[Base.Software] = f"{exif.get(Base.Software, '')}; {NAME}".removeprefix("; ")
    return replace(photo, info=photo.info | {"exif": exif.tobytes()})


def is_signed(photo: Photo) -> bool:
    return str(load_exif(photo.info.get("exif")).get(Base.Software)).endswith(NAME)
