"""Results are marked in their EXIF data, so that a later run does not take one for a photo of the place."""

from dataclasses import replace

from PIL import Image
from PIL.ExifTags import Base

from .photo import Photo

_NAME = "incondiff"


def signed(photo: Photo) -> Photo:
    """The photo with our name after that of the software that made it."""
    if is_signed(photo):
        return photo
    exif = _exif(photo)
    exif[Base.Software] = f"{exif.get(Base.Software, '')}; {_NAME}".removeprefix("; ")
    return replace(photo, info=photo.info | {"exif": exif.tobytes()})


def is_signed(photo: Photo) -> bool:
    return str(_exif(photo).get(Base.Software)).endswith(_NAME)


def _exif(photo: Photo) -> Image.Exif:
    exif = Image.Exif()
    exif.load(photo.info.get("exif", b""))
    return exif
