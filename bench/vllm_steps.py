"""Whole steps of marsflow and of TRL, both on one build of vLLM and of PyTorch."""

from dataclasses import dataclass
from pathlib import Path

from training import marsflow_steps, summarise, trl_command
from work import Figures, Work, run, words


@dataclass(frozen=True)
class Engines:
    """What bench/vllm.mk installs."""

    vllm: Path  # the command
    python: Path  # has that vLLM, its PyTorch, and TRL

    def versions(self) -> dict[str, str]:
        show = "import importlib.metadata as m, json, sys; print(json.dumps({name: m.version(name) for name in sys.argv[1:]}))"
        return run(words(self.python, "-c", show, "vllm", "torch", "transformers", "trl", "peft")).last_json()


def marsflow_vllm_steps(binary: Path, engines: Engines, work: Work, steps: int) -> Figures:
    """The engines are processes of their own, whose memory is not added up."""
    variables = {"MARSFLOW_VLLM": str(engines.vllm), "MARSFLOW_TORCH_PYTHON": str(engines.python)}
    figures = marsflow_steps(binary, work, steps, flags=["--sampler", "vllm", "--trainer", "torch"], variables=variables)
    del figures["peak_rss_mb"]
    return figures


def trl_vllm_steps(engines: Engines, work: Work, steps: int) -> Figures:
    _, *arguments = trl_command(work, steps, "float32")
    output = run(words(engines.python, *arguments, "--vllm"))
    printed = output.last_json()
    return summarise(printed["steps"], output.peak_rss_mb) | {"threads": printed["threads"], "versions": engines.versions()}
