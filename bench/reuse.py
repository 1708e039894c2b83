"""Segments, turns and two agents on the XLA sampler, each against the same tokens in one piece and from one agent.

BenchmarkReuse of models/reuse_bench_test.go describes the work.
"""

import json

from work import HERE, Figures, Work, run, words

PIECES = 8


def time_reuse(work: Work, rounds: int) -> Figures:
    """Return the seconds of each round, for each way of sampling."""
    benchmark = ["-run", "^$", "-bench", "Reuse", "-benchtime", "1x", "-timeout", "1h"]
    sizes = ["-rounds", rounds, "-piece-tokens", work.reply_tokens // PIECES]
    lines = run(words("go", "test", "-C", HERE.parent.absolute() / "models", ".", *benchmark, *sizes)).lines
    (printed,) = (line for line in lines if line.startswith("{"))
    seconds: Figures = json.loads(printed)
    return seconds
