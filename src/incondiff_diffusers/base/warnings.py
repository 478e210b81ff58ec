"""The categories of the warnings that a call can give. All are importable from the top of the package."""


class DroppedDataWarning(UserWarning):
    """A result lacks something that its photo had: a video, a gain map, a depth map or damaged metadata."""


class IgnoredArgumentWarning(UserWarning):
    """An argument that steers Stable Diffusion by text was passed, and has no effect here."""


class InpainterWarning(UserWarning):
    """The inpainter's result was black, NaN or withheld, so that part keeps the pipeline's own fill."""


class RemovalWarning(UserWarning):
    """Nothing was found, or a preset names classes that the model lacks."""


class SkippedFileWarning(UserWarning):
    """A picture in a folder of views cannot be read, or the clip of a motion photo."""


class StrangerCheckWarning(UserWarning):
    """The detector could not be loaded, so only the views' disagreement keeps strangers out."""


class UnchangedFillWarning(UserWarning):
    """The fill looks like what was masked, since the views show the same there."""


class UnextendedWarning(UserWarning):
    """`extend="auto"` added nothing, since no view saw a whole strip beyond the photo."""


class UnmatchedContextWarning(UserWarning):
    """A context view was left out, because it does not show the image's scene or is the image itself."""


class VideoWarning(UserWarning):
    """Nothing was found to remove, or a track could not be kept."""
