"""What the checks of deploy/ share: a user's folder with an example, and processes that end with the check."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RUN = "grpo"
ENDLESS = 100_000

# A random model gets no sum right, so its reward counts small letters. The pause keeps the run to about a step a second.
REWARD = """import time

def compute_score(data_source, solution_str, ground_truth):
    time.sleep(0.1)
    return sum("a" <= c <= "z" for c in solution_str) / 8
"""

Command = Sequence[str | Path]


def passed(what: str) -> None:
    print("ok:", what, flush=True)


def expect(holds: object, what: str) -> None:
    if not holds:
        raise AssertionError(f"it is not so that {what}")


def until(what: str, holds: Callable[[], object], seconds: int = 240) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        expect(time.monotonic() < deadline, f"{what}, after {seconds} s")
        time.sleep(0.5)


def answer(url: str) -> tuple[int, str]:
    """Returns a URL's status and text, or the status 0 if nothing answers."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            return response.status, response.read().decode().strip()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode().strip()
    except OSError as error:
        return 0, str(error)


def run(*command: str | Path, env: Mapping[str, str] | None = None, code: int = 0, cwd: Path | None = None) -> str:
    """Runs a command that must exit with a code. It returns the output, or the errors if that code is not 0."""
    done = subprocess.run(command, env=os.environ | dict(env or {}), cwd=cwd, capture_output=True, text=True, timeout=1800, check=False)
    expect(done.returncode == code, f"{command} exits with {code}, but with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stderr if code else done.stdout


class Processes:
    """Programs that run in the background, by name. Each writes to NAME.log."""

    def __init__(self) -> None:
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> "subprocess.Popen[bytes]":
        with open(f"{name}.log", "ab") as log:
            self.running[name] = subprocess.Popen(command, env=os.environ | dict(env or {}), stdout=log, stderr=log, start_new_session=True)
        return self.running[name]

    def stop(self, name: str, how: int = signal.SIGTERM, grace: float = 30) -> int:
        """Ends a program as a container's runtime does: with a signal, and then by killing all that is left."""
        process = self.running.pop(name)
        process.send_signal(how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait()


@contextlib.contextmanager
def workspace() -> Iterator[Processes]:
    """Works in a new folder, which is kept if the check fails."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "TEMPORAL_", "SLURM_", "MLFLOW_", "WANDB_")) or name in ("MARSFLOW_HOME", "MARSFLOW_STORE"):
            del os.environ[name]
    # With an empty cache, compiling the tiny model takes far longer than running it.
    os.environ.update(XLA_FLAGS="--xla_backend_optimization_level=0", AWS_EC2_METADATA_DISABLED="true")
    folder = Path(tempfile.mkdtemp(prefix="marsflow-check-"))
    folder.chmod(0o755)  # PostgreSQL runs as another user
    os.chdir(folder)
    processes = Processes()
    try:
        yield processes
    except BaseException:
        print(f"The logs are in {folder}", file=sys.stderr)
        raise
    finally:
        for name in list(processes.running):
            processes.stop(name, signal.SIGKILL)
    shutil.rmtree(folder)


def write_example(marsflow: Callable[..., str]) -> None:
    """Writes the grpo example into the current folder, with what tiny() names."""
    marsflow("init", "grpo")
    shutil.copytree(ROOT / "models/testdata/llama", "model")
    Path("reward.py").write_text(REWARD)


def tiny(steps: int) -> list[str]:
    """Returns the arguments of `marsflow train` that run the example on a tiny model."""
    settings = [
        "agents.policy.model=./model",
        "reward={kind: python, file: reward.py, truncated: grade}",
        "eval.limit=2",
        "sampling.max_tokens=8",
        "sampling.group_size=4",
        "training.groups_per_step=2",
        "training.episodes=2",
        "training.learning_rate=1e-6",
        f"training.steps={steps}",
    ]
    return [f"{RUN}.yaml", *(f"--set={setting}" for setting in settings)]


def on_the_path(*arguments: str) -> str:
    return run("marsflow", *arguments)


class Record:
    """Watches the run's commits in a store's folder. One that it has seen must never change or go."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.seen: dict[Path, bytes] = {}

    def steps(self) -> int:
        commits = {file: file.read_bytes() for file in self.store.glob(f"runs/{RUN}/agents/policy/steps/*/commit.json")}
        expect(self.seen.items() <= commits.items(), "each step that was committed is still there, unchanged")
        self.seen = commits
        return len(commits)

    def advance(self, after: str) -> None:
        """Waits for more steps than could have been sampled already, so that every pool must have worked."""
        first = self.steps()
        until(f"the run goes on {after}", lambda: self.steps() >= first + 4)
        passed(f"steps {first + 1} to {first + 4} {after}")

    def expect_completed(self, marsflow: Callable[..., str], steps: int) -> None:
        status: dict[str, Any] = json.loads(marsflow("status", RUN, "--json"))
        got = (status["state"], status["step"], self.steps())
        expect(got == ("completed", steps, steps), f"the run completed {steps} steps, but its state, step and commits are {got}")
        marsflow("audit", RUN)
        passed(f"the run completed {steps} steps, and passes its audit")
