"""Paths that only long loops take, and that lean on private parts of torch. `tuning.tune` chooses them."""
