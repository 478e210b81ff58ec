"""The diffusers pipeline: from pictures, through geometry and the denoiser, to filled pictures."""
