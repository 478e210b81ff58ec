"""Ways to tell whether each part of a denoiser does any work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

from ..model.attention import Attention


@contextmanager
def flat_attention(model: nn.Module) -> Iterator[None]:
    """Within this, the attention layer of every block returns its mean over the tokens."""
    with ExitStack() as hooks:
        for layer in (layer for layer in model.modules() if isinstance(layer, Attention)):
            hooks.enter_context(layer.register_forward_hook(lambda _, __, x: x.mean(1, keepdim=True).expand_as(x)))
        yield
