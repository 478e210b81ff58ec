"""Layers as a Photoshop document, which psd-tools writes."""

from typing import IO, Any

import numpy as np

from .colour import fits, is_in_range, to_depth
from .iptc import xmp_with_iptc
from .layered import LayeredPhoto
from .photo import Photo

_LONGEST_NAME = 255


def write_psd(layered: LayeredPhoto, file: IO[bytes], is_psb: bool) -> None:
    from psd_tools import PSDImage
    from psd_tools.api.layers import PixelLayer
    from psd_tools.constants import Compression

    result = layered.result
    dtype = _depth_for(layered)
    mode = ("L" if result.is_grey else "RGB") + "A" * (result.alpha is not None)
    document = PSDImage.fromarray(to_depth(result.pixels, dtype), mode, compression=Compression.RAW)
    document.low_level.header.version = 2 if is_psb else 1
    _prepare_deep_layers(document)
    # Krita 5.1 garbles a mask that is stored with prediction.
    compression = Compression.RLE if dtype == np.uint8 else Compression.ZIP
    for layer in layered.layers:
        name = layer.name.encode(errors="replace").decode()[:_LONGEST_NAME]
        left, top = layer.corner
        pixels = to_depth(Photo(layer.colour, layer.alpha).pixels, dtype)
        added = PixelLayer.fromarray(pixels, document, name, top, left, compression)
        added.visible = layer.view is None
        if layer.mask is not None:
            added.create_mask_from_array(layer.mask * np.uint8(255), compression=compression)
    _add_metadata(document, result.info)
    document.low_level.write(file)  # Its `save` would flatten the layers again, and take long over that.


def _depth_for(layered: LayeredPhoto) -> Any:
    """The photo's own dtype. Floats become integers if those hold them, since editors take floats for linear light."""
    dtype = layered.result.colour.dtype
    if dtype.kind != "f":
        return dtype
    visible = [Photo(layer.colour, layer.alpha).pixels for layer in layered.layers if layer.view is None]
    for integers in np.uint8, np.uint16:
        if all(is_in_range(pixels) and fits(pixels, integers) for pixels in visible):
            return integers
    return np.float32


def _prepare_deep_layers(document: Any) -> None:
    """Photoshop keeps the layers of a deep document in a block of their own. psd-tools fills one if it is there."""
    from psd_tools.constants import Tag
    from psd_tools.psd.tagged_blocks import TaggedBlocks

    if tag := {16: Tag.LAYER_16, 32: Tag.LAYER_32}.get(document.depth):
        blocks = TaggedBlocks()
        blocks.set_data(tag)
        document.low_level.layer_and_mask_information.tagged_blocks = blocks


def _add_metadata(document: Any, info: dict[str, Any]) -> None:
    from psd_tools.constants import Resource
    from psd_tools.psd.image_resources import ImageResource, ResoulutionInfo

    iptc = info.get("iptc")
    resources = {
        Resource.ICC_PROFILE: info.get("icc_profile"),
        Resource.EXIF_DATA_1: info.get("exif", b"").removeprefix(b"Exif\0\0"),
        Resource.XMP_METADATA: xmp_with_iptc(info.get("xmp"), iptc) if iptc else info.get("xmp"),
        Resource.IPTC_NAA: iptc and iptc.to_bytes(),
    }
    if dpi := info.get("dpi"):
        across, down = (min(round(65536 * float(own)), 2**32 - 1) for own in dpi)
        resources[Resource.RESOLUTION_INFO] = ResoulutionInfo(across, 1, 1, down, 1, 1).tobytes()  # 1 is the inch.
    for key, data in resources.items():
        if data:
            document.image_resources[key] = ImageResource(key=key, data=data)
