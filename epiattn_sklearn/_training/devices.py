"""Where to train."""

from typing import Any

import torch


def resolve_device(device: Any) -> str:
    """Check that `device` exists on this machine."""
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    counts = {
        "cpu": lambda: 1,
        "cuda": torch.cuda.device_count,
        "mps": lambda: int(torch.backends.mps.is_available()),
    }
    if parsed is None or parsed.type not in counts:
        raise ValueError(
            f"device must be 'cpu', 'cuda', 'cuda:N' or 'mps', got {device!r}."
        )
    found = counts[parsed.type]()
    if (parsed.index or 0) >= found:
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} finds "
            f"{found} {parsed.type} devices here. Use device='cpu', or install a "
            "build of torch for your hardware."
        )
    return str(parsed)
