"""The denoiser. Imports nothing else from this package."""
