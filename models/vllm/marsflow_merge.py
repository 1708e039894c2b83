"""An extension of vLLM's worker. marsflow puts this file in the base model's folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor


def merged(base: Path, adapter: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield a model's tensors, with a PEFT adapter added in float32."""
    config, factors = json.loads((adapter / "adapter_config.json").read_text()), load_file(adapter / "adapter_model.safetensors")
    for file in sorted(base.glob("**/*.safetensors")):
        for name, weight in load_file(file).items():
            module = "base_model.model." + name.removesuffix(".weight")
            if f"{module}.lora_A.weight" in factors:
                down, up = factors.pop(f"{module}.lora_A.weight"), factors.pop(f"{module}.lora_B.weight")
                weight = weight.float().addmm(up, down, alpha=config["lora_alpha"] / config["r"])
            yield name, weight
    if factors:
        raise ValueError(f"the base model has no tensor for {min(factors)}")


class Merging:
    def load_merged(self: Any, adapter_path: str) -> None:
        self.reload_weights(weights_iterator=merged(Path(__file__).parent, Path(adapter_path)))
