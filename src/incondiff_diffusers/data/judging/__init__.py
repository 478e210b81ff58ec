"""The judge's training examples: aligned frames of still scenes, with drawn things in them."""
