"""The diffusers pipeline, in `pipeline_incondiff_inpaint`, and the stages through which it takes a photo.

`image_processor` reads it, `conditioning` prepares its windows, `sampling` holds them while they are
denoised, and `compositing` pastes the fill into the photo.
"""
