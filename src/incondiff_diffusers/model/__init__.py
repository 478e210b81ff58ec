"""The denoiser. It imports nothing else from this package.

Unnamed factors and offsets scale a feature or a learned control to about unit size. Checkpoints were trained with them.
"""
