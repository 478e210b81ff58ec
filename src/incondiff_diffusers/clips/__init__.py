"""Read clips: a video file frame by frame (`clip`), its stills as views (`footage`), and a photo's own (`motion`).

Only `clip` and `stereo` need PyAV to be imported.
"""
