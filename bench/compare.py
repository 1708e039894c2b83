"""Measure marsflow against its speed targets, print a table, and write every figure to a JSON file.

It fails if a target is missed or cannot be measured, after it has tried them all. Nothing else should be running.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from machine import hardware, versions
from targets import TARGETS, Bench, Target
from vllm_steps import Engines
from work import Figures, Work

ON_VLLM = ["vllm", "vllm-python"]
NEEDS = {"decoding": ["llama-cpp"], "control-plane": ["control-plane"], "vllm": ON_VLLM, "vllm-verifier": ON_VLLM, "rollouts": ON_VLLM}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a built marsflow")
    parser.add_argument("data", type=Path, help="GSM8K's training file")
    parser.add_argument("--llama-cpp", type=Path, help="the folder that holds llama-batched-bench")
    parser.add_argument("--vllm", type=Path, help="the vllm command")
    parser.add_argument("--vllm-python", type=Path, help="a Python that has that vLLM, and TRL")
    parser.add_argument("--control-plane", type=Path, nargs=2, help="the tests of package workers: this tree's, and an earlier commit's")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(TARGETS), help=f"some of {','.join(TARGETS)}")
    parser.add_argument("--steps", type=int, default=3, help="the measured steps on each side, after one that warms up")
    parser.add_argument("--out", type=Path, default=Path("bench.json"), help="where the figures go")
    parser.add_argument("--tiny", action="store_true", help="check these scripts on very little work, and judge no target")
    args = parser.parse_args()
    if unknown := [name for name in args.only if name not in TARGETS]:
        parser.error(f"--only has no comparison {unknown[0]!r}; there are: {', '.join(TARGETS)}")
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    for name in args.only:
        if missing := [flag for flag in NEEDS.get(name, []) if not getattr(args, flag.replace("-", "_"))]:
            parser.error(f"the comparison {name} needs --{missing[0]}")
    tools = [args.llama_cpp and args.llama_cpp / "llama-batched-bench", args.vllm, args.vllm_python, *(args.control_plane or [])]
    for path in filter(None, [args.binary, args.data, *tools]):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    return args


def judge(target: Target, bench: Bench, tiny: bool) -> Figures:
    began = time.monotonic()
    result: Figures = {"what": target.what, "target": f"{target.bound} {target.limit:.3g}{target.unit}"}
    try:
        result["measured"] = target.measure(bench)
        result["verdict"] = "not judged" if tiny else "met" if target.met(result["measured"]) else "missed"
    except (subprocess.SubprocessError, OSError, ValueError, LookupError) as error:  # the others are still worth measuring
        result |= {"verdict": "failed", "error": f"{type(error).__name__}: {error}"}
        print(result["error"], file=sys.stderr)
    return result | {"took_seconds": round(time.monotonic() - began)}


def print_table(results: dict[str, Figures]) -> None:
    rows = [["", "", "target", "measured", ""]]
    for name, result in results.items():
        measured = f"{result['measured']:.3f}{TARGETS[name].unit}" if "measured" in result else "-"
        rows.append([name, result["what"], result["target"], measured, result["verdict"]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def main() -> None:
    args = parse_arguments()
    binary, data = args.binary.absolute(), args.data.absolute()
    bench = Bench(binary, args.llama_cpp, Engines(args.vllm, args.vllm_python), args.control_plane, Work(data), args.steps)
    if args.tiny:
        bench = replace(bench, work=Work(data, groups=1, group_size=2, reply_tokens=8), verifier_prompt_tokens=80, simulated_samplers=8)
    results: dict[str, Figures] = {}
    record = {
        "began": datetime.now(UTC), "hardware": hardware(), "versions": versions(binary, args.llama_cpp), "work": asdict(bench.work),
        "targets": results, "figures": bench.figures,
    }

    def save() -> None:
        args.out.write_text(json.dumps(record, indent=2, default=str) + "\n")

    save()
    for name in (name for name in TARGETS if name in args.only):
        results[name] = judge(TARGETS[name], bench, args.tiny)
        save()
    print_table(results)
    print(f"Every figure is in {args.out}")
    if short := [name for name, result in results.items() if result["verdict"] in ("missed", "failed")]:
        sys.exit(f"Not met: {', '.join(short)}")


if __name__ == "__main__":
    main()
