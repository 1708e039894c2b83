"""marsflow's rollouts through vLLM, against `vllm bench serve` on the same server and requests.

In each round marsflow evaluates the base model, and vLLM's client then sends the same prompts, all at once, for replies of
the same lengths. It asks for no log-probabilities. The prefix cache is emptied before each side.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

from pyarrow import parquet
from vllm_steps import Engines
from work import HERE, MODEL, Figures, Work, run, words

START_SECONDS = 600

# These are what marsflow gives a server that it starts on a CPU, except that this one has the tokenizer which vLLM's client needs.
SERVER_FLAGS = [
    "--enable-scale-out", "--logprobs-mode=processed_logprobs", "--generation-config=vllm", "--dtype=float32", "--max-num-seqs=512",
    "--enable-prefix-caching", "--kv-cache-memory-bytes=4000000000", "--enforce-eager", "--block-size=32", "--no-enable-chunked-prefill",
    "--max-num-batched-tokens=8192", "--disable-uvicorn-access-log",
]  # fmt: skip
SERVER_VARIABLES = {
    "VLLM_SERVER_DEV_MODE": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_WAIT_POLICY": "PASSIVE", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "2000000000",
}  # fmt: skip


def answers(url: str) -> bool:
    try:
        urlopen(f"{url}/health", timeout=30).close()
    except URLError:
        return False
    return True


@contextmanager
def serving(vllm: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command, url = words(vllm, "serve", MODEL, "--host=127.0.0.1", f"--port={port}", *SERVER_FLAGS), f"http://127.0.0.1:{port}"
    deadline = time.monotonic() + START_SECONDS
    with subprocess.Popen(command, env=SERVER_VARIABLES | dict(os.environ), stdout=sys.stderr) as server:
        try:
            while not answers(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise subprocess.SubprocessError("vLLM did not start")
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()


def empty_prefix_cache(url: str) -> None:
    urlopen(f"{url}/reset_prefix_cache", data=b"", timeout=30).close()


def marsflow_round(binary: Path, url: str, work: Work) -> tuple[Figures, list[Figures]]:
    """Time an evaluation from the storing of its request to that of its last scored group, and return its samples too."""
    empty_prefix_cache(url)
    settings = {"data.train": work.data, "agents.policy.lora.rank": 0, "sampling.max_tokens": work.reply_tokens, "eval.temperature": 1}
    with tempfile.TemporaryDirectory() as home:
        places = ["--home", home, "--store", f"{home}/store", "--temporal", "", "--sampler", "vllm", "--sampler-url", url]
        problems = ["--data", work.data, "--limit", work.groups, "--samples", work.group_size]
        run(words(binary, "eval", HERE / "grpo.yaml", "--json", *places, *problems, *(f"--set={k}={v}" for k, v in settings.items())))
        (request,) = Path(home).glob("store/runs/*/evals/requests/*.json")
        groups = sorted(Path(home).glob("store/runs/*/evals/*/rollouts/*/*.parquet"))
        seconds = max(group.stat().st_mtime for group in groups) - request.stat().st_mtime
        samples = [row for group in groups for row in parquet.read_table(group).to_pylist()]
    counts = {f"{part}_tokens": sum(len(sample[f"{part}_ids"]) for sample in samples) for part in ["prompt", "completion"]}
    return {"seconds": seconds, "requests": len(samples)} | counts, samples


def client_round(python: Path, url: str, samples: list[Figures]) -> Figures:
    empty_prefix_cache(url)
    with tempfile.TemporaryDirectory() as folder:
        requests, result = Path(folder, "requests.jsonl"), Path(folder, "result.json")
        requests.write_text("".join(json.dumps({"prompt": s["prompt"], "output_tokens": len(s["completion_ids"])}) + "\n" for s in samples))
        data = ["--dataset-name=custom", f"--dataset-path={requests}", f"--num-prompts={len(samples)}", "--custom-output-len=-1"]
        exactly = ["--skip-chat-template", "--disable-shuffle", "--ignore-eos", "--temperature=1"]
        output = ["--disable-tqdm", "--save-result", f"--result-filename={result}"]
        client = [python, "-m", "vllm.entrypoints.cli.main", "bench", "serve"]  # this Python has the pandas that it needs
        run(words(*client, f"--base-url={url}", f"--model={MODEL}", *data, *exactly, *output))
        figures = json.loads(result.read_text())
    counts = {"prompt_tokens": figures["total_input_tokens"], "completion_tokens": figures["total_output_tokens"]}
    return {"seconds": figures["duration"], "requests": figures["completed"]} | counts


def speed(rounds: list[Figures]) -> Figures:
    tokens, seconds = (sum(one[name] for one in rounds) for name in ["completion_tokens", "seconds"])
    return {"completion_tokens_per_second": tokens / seconds, "rounds": rounds}


def time_rollouts(binary: Path, engines: Engines, work: Work, rounds: int = 3) -> Figures:
    ours, theirs = [], []
    with serving(engines.vllm) as url:
        marsflow_round(binary, url, replace(work, reply_tokens=4))  # warms the server up
        for _ in range(rounds):
            figures, samples = marsflow_round(binary, url, work)
            ours.append(figures)
            theirs.append(client_round(engines.python, url, samples))
            if ours[-1] | {"seconds": 0} != theirs[-1] | {"seconds": 0}:
                raise ValueError(f"the two sides did different work: {ours[-1]} and {theirs[-1]}")
    return {"marsflow": speed(ours), "vllm_bench_serve": speed(theirs)}
