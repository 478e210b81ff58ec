"""Scoring inpainting methods against the hidden pixels."""
