"""PSNR, SSIM and LPIPS, over the whole picture and in the hole."""

import numpy as np
import torch
import torch.nn.functional as F
from skimage.metrics import structural_similarity

from .lpips import Lpips


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    """Return the PSNR in dB between uint8 arrays. Equal ones give 108.13, so that means stay finite."""
    return float(10 * np.log10(255**2 / max(np.mean((a.astype(np.float64) - b) ** 2), 1e-6)))


class Scorer:
    """Compares results with the truth, both (H, W, 3) uint8. The last truth's VGG features are kept."""

    def __init__(self, lpips: Lpips | None = None) -> None:
        self.lpips = lpips
        self._truth = np.empty(0)
        self._features: list[torch.Tensor] = []

    def __call__(self, result: np.ndarray, truth: np.ndarray, hole: np.ndarray) -> dict[str, float]:
        ssim, ssim_map = structural_similarity(result, truth, channel_axis=2, full=True)
        scores = {"psnr": psnr(result, truth), "ssim": float(ssim)}
        inside = {"hole_psnr": psnr(result[hole], truth[hole]), "hole_ssim": float(ssim_map[hole].mean())}
        if self.lpips is not None:
            scores["lpips"], inside["hole_lpips"] = self._perceptual(self.lpips, result, truth, hole)
        return scores | inside

    @torch.no_grad()
    def _perceptual(self, lpips: Lpips, result: np.ndarray, truth: np.ndarray, hole: np.ndarray) -> tuple[float, float]:
        def features(picture: np.ndarray) -> list[torch.Tensor]:
            return lpips.features(torch.tensor(picture).to(lpips.shift).permute(2, 0, 1)[None] / 127.5 - 1)

        if not np.array_equal(truth, self._truth):
            self._truth, self._features = truth.copy(), features(truth)
        whole = inside = 0.0
        mask = torch.tensor(hole, dtype=torch.float32)[None]
        for distances in lpips.maps(features(result), self._features):
            share = F.adaptive_avg_pool2d(mask, (distances.size(2), distances.size(3)))
            whole += float(distances.mean())
            inside += float((distances.cpu() * share).sum() / share.sum())
        return whole, inside
