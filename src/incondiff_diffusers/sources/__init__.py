"""What a user has as data: layouts, manifests and data sets, as scenes of photos."""
