"""A SIMULATED cluster: the real control plane, with scripted engines. models/internal/simulation has the assumptions."""

import os
import tempfile

from work import HERE, Figures, run, words

MEMORY = "/dev/shm"


def parse(lines: list[str]) -> dict[str, Figures]:
    """Read each schedule's figures from Go's lines, which are a name, a count, and then values with their names."""
    sides = {}
    for name, _, *rest in (line.split() for line in lines if line.startswith("BenchmarkCluster/")):
        schedule = name.removeprefix("BenchmarkCluster/").partition("-")[0]
        sides[schedule] = {unit: float(value) for value, unit in zip(rest[::2], rest[1::2], strict=True) if unit != "ns/op"}
    return sides


def limits(pipelined: Figures) -> Figures:
    """Extrapolate, in proportion, to the number of sampling GPUs at which each part would be full."""
    return {
        "trainer": round(pipelined["samplers"] / pipelined["trainer_busy"]),
        "one_core_of_control_plane": round(pipelined["samplers"] / pipelined["control_plane_cores"]),
        "store_of_100_gbit": round(pipelined["samplers"] * 12.5 / pipelined["store_gb_per_second"]),
    }


def simulate_cluster(samplers: int = 64) -> Figures:
    """The store and Temporal's database are in memory if possible, since the simulated clock magnifies a wait for a disk."""
    with tempfile.TemporaryDirectory(dir=MEMORY if os.path.isdir(MEMORY) else None) as scratch:
        package = HERE.parent.absolute() / "models/internal/simulation"
        options = ["-run", "^$", "-bench", "Cluster", "-benchtime", "1x", "-timeout", "20m", "-samplers", samplers]
        sides = parse(run(words("go", "test", "-C", package, "-exec", f"env TMPDIR={scratch}", ".", *options)).lines)
    pipelined, lockstep = sides["pipelined"], sides["lockstep"]
    return {
        "simulated": True,
        "samplers_busy": pipelined["samplers_busy"],
        "batches_full": pipelined["batches_full"],
        "times_lockstep": pipelined["trained_tokens_per_hour"] / lockstep["trained_tokens_per_hour"],
        "full_at_sampling_gpus": limits(pipelined),
        **sides,
    }
