"""A picture for the real models, with something in it that the detector has no class for."""

import numpy as np
from skimage import data

DOOR_MIDDLE = 110, 90


def wall_with_a_door():
    """The picture, and the mask of its door."""
    photo = (data.brick()[:160, :220, None] * np.array([1.2, 1.1, 1.0])).clip(0, 255).astype(np.uint8)
    door = np.zeros(photo.shape[:2], bool)
    door[50:130, 88:132] = True
    photo[door] = 70, 35, 20
    return photo, door
