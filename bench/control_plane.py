"""The CPU time that a group costs the control plane, with Temporal's server, against an earlier commit.

The model is scripted. Both sides run BenchmarkControlPlane of workers/control_plane_test.go.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

from work import Figures

UNITS = {"cpu_ms": "cpu-ms/group", "ms": "ms/group", "store_requests": "store-requests/group"}


def costs_of_a_group(test_binary: Path) -> Figures:
    command = [str(test_binary), "-test.run", "^$", "-test.bench", "ControlPlane", "-test.benchtime", "1x"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    values = {unit: float(value) for value, unit in re.findall(r"([\d.]+) (\S+/group)", output)}
    return {name: values[unit] for name, unit in UNITS.items()}


def compare_control_plane(ours: Path, earlier: Path) -> Figures:
    """Take the two binaries that control_plane.mk builds. The ratio is our CPU time over the earlier commit's."""
    theirs, mine = costs_of_a_group(earlier), costs_of_a_group(ours)
    return {"ratio": mine["cpu_ms"] / theirs["cpu_ms"], "marsflow": mine, "earlier": theirs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path)
    parser.add_argument("earlier", type=Path)
    arguments = parser.parse_args()
    print(json.dumps(compare_control_plane(arguments.ours, arguments.earlier)))
