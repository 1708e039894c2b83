"""Write problems that each apply one operation to the result of another. No pair of operations is in both files."""

import itertools
import json
import random
from collections.abc import Callable
from pathlib import Path

# An operation in words, on {x} and perhaps a number {k}, and how to work it out.
Operation = tuple[str, Callable[[int, int], int]]
OPERATIONS: list[Operation] = [
    ("{x} plus {k}", lambda x, k: x + k),
    ("{x} minus {k}", lambda x, k: x - k),
    ("{x} times {k}", lambda x, k: x * k),
    ("{x} modulo {k}", lambda x, k: x % k),
    ("{x} divided by {k}, rounded down", lambda x, k: x // k),
    ("the larger of {x} and {k}", lambda x, k: max(x, k)),
    ("the smaller of {x} and {k}", lambda x, k: min(x, k)),
    ("the square of {x}", lambda x, _: x * x),
    ("the negative of {x}", lambda x, _: -x),
]
CONSTANTS = list(itertools.permutations(range(2, 20), 2))
ARGUMENTS = range(-40, 100)
HELD_OUT_PAIRS, PROBLEMS_A_PAIR, TESTS = 25, 8, 8


def problem(inner: Operation, outer: Operation, j: int, k: int, rng: random.Random) -> dict[str, object] | None:
    """Return a problem whose tests need both operations, or None if one of them hardly ever matters."""
    cases = [(n, outer[1](inner[1](n, j), k)) for n in rng.sample(ARGUMENTS, len(ARGUMENTS))]
    needs_inner = [(n, result) for n, result in cases if result != outer[1](n, k)]
    needs_outer = [(n, result) for n, result in cases if result != inner[1](n, j)]
    if min(len(needs_inner), len(needs_outer)) < TESTS:
        return None
    chosen = list(dict.fromkeys(needs_inner[:2] + needs_outer[:2] + cases))[:TESTS]
    tests = [f"assert f({n}) == {result}" for n, result in chosen]
    words = outer[0].format(x=f"({inner[0].format(x='n', k=j)})", k=k)
    return {"question": f"Write a function of n that returns {words}.", "public_tests": tests[:1], "hidden_tests": tests[1:]}


def family(inner: Operation, outer: Operation, rng: random.Random) -> list[dict[str, object]]:
    tried = (problem(inner, outer, j, k, rng) for j, k in rng.sample(CONSTANTS, len(CONSTANTS)))
    return list({row["question"]: row for row in tried if row}.values())[:PROBLEMS_A_PAIR]


def main() -> None:
    rng = random.Random(0)
    families = [rows for pair in itertools.permutations(OPERATIONS, 2) if len(rows := family(*pair, rng)) == PROBLEMS_A_PAIR]
    rng.shuffle(families)
    for file, own in (("train.jsonl", families[HELD_OUT_PAIRS:]), ("test.jsonl", families[:HELD_OUT_PAIRS])):
        rows = [row for rows in own for row in rows]
        rng.shuffle(rows)
        Path(__file__).with_name(file).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
