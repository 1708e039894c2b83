"""Write the arithmetic example's problems. No problem, in either order of its numbers, is in both files."""

import json
import random
from pathlib import Path

TRAIN, TEST = 1500, 200


def main() -> None:
    rng = random.Random(0)
    pairs = [(a, b) for a in range(2, 50) for b in range(2, a + 1)]
    problems = [(a, "+", b, a + b) for a, b in pairs]
    problems += [(a, "-", b, a - b) for a, b in pairs]
    problems += [(a, "*", b, a * b) for a, b in pairs if a < 20]
    rng.shuffle(problems)
    lines = []
    for a, sign, b, answer in problems[: TRAIN + TEST]:
        first, second = (b, a) if sign != "-" and rng.random() < 0.5 else (a, b)
        lines.append(json.dumps({"question": f"What is {first} {sign} {second}?", "answer": str(answer)}) + "\n")
    Path(__file__).with_name("train.jsonl").write_text("".join(lines[:TRAIN]))
    Path(__file__).with_name("test.jsonl").write_text("".join(lines[TRAIN:]))


if __name__ == "__main__":
    main()
