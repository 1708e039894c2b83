"""The speed targets, and the measurements that each needs."""

import operator
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cluster import simulate_cluster
from control_plane import compare_control_plane
from decoding import time_decoding
from reuse import time_reuse
from rollouts import time_rollouts
from startup import time_startup
from training import marsflow_steps, probe_trl, train_command, trl_steps
from vllm_steps import Engines, marsflow_vllm_steps, trl_vllm_steps
from work import HERE, Figures, Work, run, script

SPEED = "completion_tokens_per_second"


@dataclass
class Bench:
    """One run of the comparisons. Each method returns a target's figure, and keeps what it measured for the others."""

    binary: Path
    llama_cpp: Path
    engines: Engines
    control_plane_tests: list[Path]  # this tree's, and the earlier commit's
    work: Work
    steps: int  # measured on each side, after one that warms up
    verifier_prompt_tokens: int = 400
    simulated_samplers: int = 64
    figures: dict[str, Figures] = field(default_factory=dict)

    def once(self, name: str, measure: Callable[[], Figures]) -> Figures:
        if name not in self.figures:
            self.figures[name] = measure()
        return self.figures[name]

    def ours(self) -> Figures:
        return self.once("marsflow", lambda: marsflow_steps(self.binary, self.work, 1 + self.steps))

    def trl(self, dtype: str = "float32") -> Figures:
        return self.once(f"trl_{dtype}", lambda: trl_steps(self.work, 1 + self.steps, dtype))

    def grpo(self) -> float:
        theirs = self.trl()
        return self.ours()[SPEED] / theirs[SPEED]

    def memory(self) -> float:
        theirs = self.trl()
        return self.ours()["peak_rss_mb"] / theirs["peak_rss_mb"]

    def overhead(self) -> float:
        steps = self.ours()["profile"]
        return 100 * sum(step["overhead_seconds"] for step in steps) / sum(step["seconds"] for step in steps)

    def scaling(self) -> float:
        """The large step is its run's first, so loading and compiling count against it."""
        usual, large = self.ours(), replace(self.work, groups=10 * self.work.groups)
        return self.once("marsflow_scaling", lambda: marsflow_steps(self.binary, large, 1))["seconds_per_step"] / usual["seconds_per_step"]

    def precision(self) -> float:
        fastest = self.once("trl_probe", lambda: probe_trl(self.work.data))["fastest"]
        return self.ours()[SPEED] / max(self.trl()[SPEED], self.trl(fastest)[SPEED])

    @contextmanager
    def verifier_work(self) -> Iterator[Work]:
        rows, tokens = self.work.groups * (1 + self.steps), self.verifier_prompt_tokens
        with tempfile.TemporaryDirectory() as folder:
            # Half as many of these replies make a micro-batch of about as many tokens.
            work = replace(self.work, data=Path(folder, "rows.jsonl"), reply_tokens=self.work.reply_tokens // 4, trl_micro_batch=4)
            work.data.write_text("\n".join(run(script(HERE / "verifier_rows.py", self.work.data, "--rows", rows, "--tokens", tokens)).lines))
            shown = run([*train_command(self.binary, work, folder, {}), "--dry-run"]).last_json()["prompts"][0]
            if shown["tokens"] != tokens:
                raise ValueError(f"marsflow's prompt has {shown['tokens']} tokens, and TRL's {tokens}")
            yield work

    def verifier(self) -> float:
        with self.verifier_work() as work:
            ours = self.once("marsflow_verifier", lambda: marsflow_steps(self.binary, work, 1 + self.steps))
            return ours[SPEED] / self.once("trl_verifier", lambda: trl_steps(work, 1 + self.steps))[SPEED]

    def with_vllm(self, name: str, work: Work) -> float:
        ours = self.once(f"marsflow_{name}", lambda: marsflow_vllm_steps(self.binary, self.engines, work, 1 + self.steps))
        return ours[SPEED] / self.once(f"trl_{name}", lambda: trl_vllm_steps(self.engines, work, 1 + self.steps))[SPEED]

    def vllm(self) -> float:
        return self.with_vllm("vllm", self.work)

    def vllm_verifier(self) -> float:
        with self.verifier_work() as work:
            return self.with_vllm("vllm_verifier", work)

    def rollouts(self) -> float:
        timed = self.once("rollouts", lambda: time_rollouts(self.binary, self.engines, self.work, self.steps))
        return 100 * timed["marsflow"][SPEED] / timed["vllm_bench_serve"][SPEED]

    def reuse(self, way: str, against: str) -> float:
        seconds = self.once("reuse", lambda: time_reuse(self.work, self.steps))
        return sum(seconds[way]) / sum(seconds[against])

    def control_plane(self) -> float:
        return self.once("control_plane", lambda: compare_control_plane(*self.control_plane_tests))["ratio"]

    def cluster(self) -> Figures:
        return self.once("cluster", lambda: simulate_cluster(self.simulated_samplers))

    def cluster_busy(self) -> float:
        return 100 * self.cluster()["samplers_busy"]

    def cluster_speed(self) -> float:
        return self.cluster()["times_lockstep"]

    def decoding(self) -> float:
        timed = self.once("decoding", lambda: time_decoding(self.binary, self.llama_cpp, self.work))
        return timed["marsflow"]["sampler"]["tokens_per_second"] / max(peer["tokens_per_second"] for peer in timed["peers"].values())

    def startup(self) -> float:
        return self.once("startup", lambda: time_startup(self.binary, self.work))["seconds"]


BOUNDS: dict[str, Callable[[float, float], bool]] = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    measure: Callable[[Bench], float]
    what: str
    bound: str
    limit: float
    unit: str

    def met(self, figure: float) -> bool:
        return BOUNDS[self.bound](figure, self.limit)


def reuse_target(way: str, against: str, what: str) -> Target:
    return Target(partial(Bench.reuse, way=way, against=against), what, "at most", 1.15, "x")


# They run in this order, which keeps the two sides of each ratio close in time.
TARGETS = {
    "vllm": Target(Bench.vllm, "A GRPO step's speed on vllm and torch, against TRL with that vLLM", "at least", 1.5, "x"),
    "vllm-verifier": Target(Bench.vllm_verifier, "The same on Verifier-shaped work", "at least", 4, "x"),
    "rollouts": Target(Bench.rollouts, "Rollouts through vLLM, against its benchmark client", "at least", 95, "%"),
    "verifier": Target(Bench.verifier, "A Verifier-shaped step's speed on xla, against TRL in float32", "at least", 7, "x"),
    "grpo": Target(Bench.grpo, "A GRPO step's speed on xla, against TRL in float32", "at least", 3.5, "x"),
    "memory": Target(Bench.memory, "Its peak memory, against TRL", "at most", 1 / 3, "x"),
    "overhead": Target(Bench.overhead, "Temporal, the store and checkpoints, in that step", "under", 5, "%"),
    "segments": reuse_target("segments", "one_piece", "The time of 8 segments, against one"),
    "turns": reuse_target("turns", "one_turn", "The time of 8 turns, against one"),
    "agents": reuse_target("two_agents_at_once", "one_piece", "The time of two agents at once, against one"),
    "agents-in-turn": reuse_target("two_agents_in_turn", "one_agent_in_turn", "The time of two agents in turn, against one"),
    "control-plane": Target(Bench.control_plane, "A group's CPU time in the control plane, against an earlier commit", "at most", 1 / 3, "x"),
    "cluster-busy": Target(Bench.cluster_busy, "SIMULATED cluster: the time that samplers are busy", "at least", 90, "%"),
    "cluster-speed": Target(Bench.cluster_speed, "SIMULATED cluster: tokens trained an hour, against lockstep", "at least", 2, "x"),
    "startup": Target(Bench.startup, "From the command to the first token (upper bound)", "under", 10, " s"),
    "decoding": Target(Bench.decoding, "Decoding, against the faster of transformers and llama.cpp", "at least", 3, "x"),
    "scaling": Target(Bench.scaling, "A step's time with 10 times the groups (upper bound)", "at most", 11, "x"),
    "precision": Target(Bench.precision, "A GRPO step's speed on xla, against TRL's fastest precision", "at least", 2, "x"),
}
