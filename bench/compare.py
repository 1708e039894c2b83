"""Run marsflow and then TRL on the same GRPO steps, and print both speeds and their ratio as JSON.

Both leave out their first step, which compiles or warms up. Nothing else should be running.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
LEAST_RATIO, MOST_MB = 2, 4096


def last_json_line(command: list[str]) -> dict[str, Any]:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    result: dict[str, Any] = json.loads(output.splitlines()[-1])
    return result


def run_marsflow(binary: str, data: str, steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        places = ["--home", home, "--store", f"{home}/store", "--temporal", ""]
        settings = ["--set", f"data.train={data}", "--set", f"training.steps={steps}"]
        warm = last_json_line([binary, "train", str(HERE / "grpo.yaml"), "--json", *places, *settings])["steps"][1:]
    seconds = [step["seconds"] for step in warm]
    return {
        "seconds_per_step": round(statistics.median(seconds), 2),
        "completion_tokens_per_second": round(sum(step["completion_tokens"] for step in warm) / sum(seconds), 1),
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a built marsflow")
    parser.add_argument("data", help="GSM8K's training file")
    parser.add_argument("--steps", type=int, default=4)
    args = parser.parse_args()

    ours = run_marsflow(args.binary, args.data, args.steps)
    print("marsflow:", json.dumps(ours), file=sys.stderr)
    theirs = last_json_line(
        [sys.executable, str(HERE / "trl_baseline.py"), args.data, "--dense-reward", "--steps", str(args.steps)]
    )
    ratio = ours["completion_tokens_per_second"] / theirs["completion_tokens_per_second"]
    print(json.dumps({"marsflow": ours, "trl": theirs, "times_as_fast": round(ratio, 2)}, indent=2))
    if ratio < LEAST_RATIO or ours["peak_rss_mb"] > MOST_MB:
        sys.exit(f"marsflow should be {LEAST_RATIO} times as fast as TRL in float32, within {MOST_MB} MB")


if __name__ == "__main__":
    main()
