"""Run an experiment with marsflow's commands, and sum it up from what they stored."""

import json
import os
import platform
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from pyarrow import parquet

from .experiment import ROOT, Experiment, Json, read_run_file


def last_json_line(command: list[str]) -> Json:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout.splitlines()[-1])


def flags(settings: Json) -> list[str]:
    return [f"--set={key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def public_data(experiment: Experiment) -> Json:
    if not experiment.public_data:
        return {}
    path = Path(os.environ.get("MARSFLOW_TEST_DATA", ""), experiment.public_data)
    if not path.is_file():
        raise SystemExit(f"{experiment.name} needs {experiment.public_data}: set MARSFLOW_TEST_DATA, as docs/development.md says")
    return {"data.train": str(path.resolve())}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else platform.processor()


def curve(status: Json) -> list[Json]:
    return [
        {"agent": step["agent"], "seconds": round(step["seconds"], 1), "reward": {role: round(r, 3) for role, r in step["reward"].items()}}
        for step in status["steps"]
    ]


def by_problem(folder: Path) -> Json:
    """Read an evaluation's one attempt at each problem: its rewards, whether it finished, and whether its first verdict was right."""
    columns = ["sample", "role", "stop_reason", "reward"]
    shards = (parquet.ParquetFile(path).read(columns).to_pylist() for path in folder.glob("rollouts/*/*.parquet"))
    replies = {reply["sample"]: reply for shard in shards for reply in shard}
    attempts = [outcome["attempts"][0] for page in sorted(folder.glob("outcomes/*.json")) for outcome in json.loads(page.read_text())]
    answers = [{key: a[key] for key in ("solver", "team", "vote") if key in a} | a.get("others", {}) for a in attempts]
    reports = [[replies[turn] for turn in a.get("turns", []) if replies[turn]["role"] == "verifier"] for a in attempts]
    return {
        "rewards": {method: [round(answer[method]["reward"], 3) for answer in answers] for method in answers[0]},
        "finished": [int(replies[(a.get("solver") or a["team"])["sample"]]["stop_reason"] != "length") for a in answers],
    } | ({"verdict_right": [own[0]["reward"] if own else None for own in reports]} if any(reports) else {})


@dataclass(frozen=True)
class Lab:
    """The programs that experiments are run with, and the folder that holds their runs."""

    binary: str
    trl_python: str
    home: Path

    def marsflow(self, *arguments: str) -> Json:
        return last_json_line([self.binary, *arguments, "--json", f"--home={self.home}", f"--store={self.home / 'store'}", "--temporal="])

    def train(self, experiment: Experiment, run: str) -> Json:
        """Start a run, go on with it, or find it complete. Without data.eval it spends no time on the untrained team."""
        settings = (experiment.training or {}) | public_data(experiment) | {"data.eval": None}
        return self.marsflow("train", experiment.file, f"--run={run}", *flags(settings))

    def train_with_trl(self, experiment: Experiment) -> Json:
        file = read_run_file(experiment.file) | (experiment.training or {})
        options = {
            "model": file["agents"]["policy"]["model"],
            "steps": file["training"]["steps"],
            "prompts": file["training"]["groups_per_step"],
            "lr": file["training"]["learning_rate"],
            "group": file["sampling"]["group_size"],
            "max-tokens": file["sampling"]["max_tokens"],
            "seed": file.get("seed", 0),
        }
        data = Path(experiment.file).parent / file["data"]["train"]
        log = last_json_line([self.trl_python, "-B", "bench/trl_baseline.py", str(data), *(f"--{k}={v}" for k, v in options.items())])
        steps = zip(log["steps"], log["reward"], strict=True)
        return {"steps": [{"agent": "policy", "seconds": step["seconds"], "reward": {"solver": reward}} for step, reward in steps]}

    def evaluate(self, experiment: Experiment, run: str) -> Json:
        """Evaluate a run, or with no training its file, whose replies go to a run with _ before its name."""
        if experiment.training is None:
            return self.marsflow("eval", experiment.file, *flags(experiment.evaluation | public_data(experiment) | {"name": run}))
        data = Path(experiment.file).parent / read_run_file(experiment.file)["data"]["eval"]
        return self.marsflow("eval", run, f"--data={data}", *flags(experiment.evaluation))

    def measure(self, experiment: Experiment) -> Json:
        run = experiment.run_name()
        if experiment.timed_by == "trl":
            return {"processor": processor(), "steps": curve(self.train_with_trl(experiment))}
        if experiment.timed_by:
            run = f"{run}-{time.time():.0f}"
            return {"run": run, "processor": processor(), "steps": curve(self.train(experiment, run))}
        status = {"steps": [], "evals": []} if experiment.training is None else self.train(experiment, run)
        # A run with data.holdout has evaluated its last step itself.
        result = status["evals"][-1] if status["evals"] else self.evaluate(experiment, run)
        if result["unscored"]:
            raise SystemExit(f"{experiment.name}: {result['unscored']} answers could not be scored: {result.get('error')}")
        run = f"_{run}" if experiment.training is None else run
        return {"run": run, "steps": curve(status), "result": result} | by_problem(self.home / "store/runs" / run / "evals" / result["id"])
