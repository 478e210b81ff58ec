"""The denoiser and the judge. They import nothing else from this package.

Unnamed factors and offsets scale a feature or a learned control to about unit size. Checkpoints were trained with them.
"""
