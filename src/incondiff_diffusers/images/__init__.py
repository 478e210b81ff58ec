"""The one place where pictures come in and go out. Importing it does not import torch."""

from ..base.errors import InputError
from .arrays import bounds, split_batch, split_mask_batch
from .layered import LayeredPhoto
from .mask import grow_mask, read_mask
from .photo import Photo
from .read import ImageLike, read_context, read_photo
from .review import Place, review_sheet
from .save import check_format, check_output, save_layers, save_photo, save_photos

__all__ = [
    "ImageLike",
    "InputError",
    "LayeredPhoto",
    "Photo",
    "Place",
    "bounds",
    "check_format",
    "check_output",
    "grow_mask",
    "read_context",
    "read_mask",
    "read_photo",
    "review_sheet",
    "save_layers",
    "save_photo",
    "save_photos",
    "split_batch",
    "split_mask_batch",
]
