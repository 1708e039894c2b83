"""The work that every comparison is on, and the way to run one side of it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Figures = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """A step of GRPO. The defaults are the targets' work."""

    data: Path
    groups: int = 4
    group_size: int = 8
    reply_tokens: int = 128
    trl_micro_batch: int = 8  # replies


@dataclass(frozen=True)
class Output:
    lines: list[str]
    peak_rss_mb: int

    def last_json(self) -> Figures:
        figures: Figures = json.loads(self.lines[-1])
        return figures


def words(*command: object) -> list[str]:
    return [str(word) for word in command]


def script(path: Path, *arguments: object) -> list[str]:
    return words(sys.executable, "-B", path, *arguments)


def run(command: list[str], variables: dict[str, str] | None = None) -> Output:
    """Run a command to its end. Its peak memory is its own, whatever ran before it."""
    print("$", *command, file=sys.stderr, flush=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (variables or {})) as child:
        assert child.stdout
        lines = child.stdout.read().strip().splitlines()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return Output(lines, usage.ru_maxrss // 1024)


def cores() -> int:
    return len(os.sched_getaffinity(0))
