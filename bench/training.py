"""Whole steps of `marsflow train`, and of TRL."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from overhead import profile_steps
from work import HERE, Figures, Work, run, script, words


def train_command(binary: Path, work: Work, home: str, settings: dict[str, object]) -> list[str]:
    settings = settings | {
        "data.train": work.data,
        "training.groups_per_step": work.groups,
        "sampling.group_size": work.group_size,
        "sampling.max_tokens": work.reply_tokens,
    }
    places = ["--home", home, "--store", f"{home}/store", "--temporal", ""]
    return words(binary, "train", HERE / "grpo.yaml", "--json", *places, *(f"--set={key}={value}" for key, value in settings.items()))


def summarise(steps: list[Figures], peak_rss_mb: int) -> Figures:
    """Leave out the first step, which compiles or warms up, unless it is the only one."""
    measured = steps[1:] or steps
    return {
        "seconds_per_step": statistics.mean(step["seconds"] for step in measured),
        "completion_tokens_per_second": sum(step["completion_tokens"] for step in measured) / sum(step["seconds"] for step in measured),
        "peak_rss_mb": peak_rss_mb,
        "steps": [{"seconds": step["seconds"], "completion_tokens": step["completion_tokens"]} for step in steps],
    }


def marsflow_steps(binary: Path, work: Work, steps: int, flags: Sequence[str] = (), variables: dict[str, str] | None = None) -> Figures:
    """The process holds Temporal's server too, so that counts in its time and memory."""
    with tempfile.TemporaryDirectory() as home:
        trace = Path(home, "trace.jsonl")
        output = run([*train_command(binary, work, home, {"training.steps": steps}), *flags, "--trace", str(trace)], variables)
        spans = [json.loads(line) for line in trace.read_text().splitlines()]
    status = output.last_json()
    return summarise(status["steps"], output.peak_rss_mb) | {"groups": status["groups"], "profile": profile_steps(status["steps"], spans)}


def trl_command(work: Work, steps: int, dtype: str) -> list[str]:
    sizes = ["--prompts", work.groups, "--group", work.group_size, "--max-tokens", work.reply_tokens]
    micro_batch = min(work.trl_micro_batch, work.group_size)
    options = ["--dense-reward", "--dtype", dtype, "--steps", steps, "--micro-batch", micro_batch]
    return script(HERE / "trl_baseline.py", work.data, *sizes, *options)


def trl_steps(work: Work, steps: int, dtype: str = "float32") -> Figures:
    output = run(trl_command(work, steps, dtype))
    return summarise(output.last_json()["steps"], output.peak_rss_mb) | {"dtype": dtype}


def probe_trl(data: Path) -> Figures:
    """Time the second of two small steps in each precision. Without its instructions bfloat16 may take hours, so it has a limit."""
    small = Work(data, groups=1, group_size=4, reply_tokens=8)
    began = time.monotonic()
    full = trl_steps(small, 2)
    limit = 1.5 * (time.monotonic() - began)
    try:
        output = subprocess.run(trl_command(small, 2, "bfloat16"), stdout=subprocess.PIPE, text=True, check=True, timeout=limit).stdout
    except subprocess.TimeoutExpired:
        return {"float32": full, "bfloat16": {"not_done_after_seconds": limit}, "fastest": "float32"}
    half = json.loads(output.splitlines()[-1])
    faster = half["completion_tokens_per_second"] > full["completion_tokens_per_second"]
    return {"float32": full, "bfloat16": half, "fastest": "bfloat16" if faster else "float32"}
