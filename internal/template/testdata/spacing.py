"""Write seeded templates that mix tags and white space, with what jinja2 makes of each under transformers' settings."""

import json
import random
from pathlib import Path

from jinja2 import Environment

TEXTS = ["", "", "", " ", "\n", "\n  ", " \n", "a", "a\n\n", "\tb "]


def tag(rng: random.Random, opener: str, body: str, closer: str) -> str:
    left, right = rng.choices(["", "-"], [3, 1], k=2)
    return f"{opener}{left} {body} {right}{closer}"


def pieces(rng: random.Random, depth: int) -> str:
    text = rng.choice(TEXTS)
    for _ in range(rng.randint(1, 2)):
        kind = rng.choice(["value", "value", "comment", "raw", "if", "for"][: None if depth else 4])
        if kind == "value":
            text += tag(rng, "{{", rng.choice(["'x'", "'}}{{'", '"%}"']), "}}")
        elif kind == "comment":
            text += tag(rng, "{#", "it's", "#}")
        elif kind == "raw":
            text += tag(rng, "{%", "raw", "%}") + "{{ y }}" + tag(rng, "{%", "endraw", "%}")
        else:
            head = "if true" if kind == "if" else "for i in [1, 2]"
            text += tag(rng, "{%", head, "%}") + pieces(rng, depth - 1) + tag(rng, "{%", f"end{kind}", "%}")
        text += rng.choice(TEXTS)
    return text


def main() -> None:
    rng, jinja = random.Random(0), Environment(trim_blocks=True, lstrip_blocks=True)
    sources = [pieces(rng, 2) for _ in range(300)]
    Path(__file__).with_suffix(".json").write_text(json.dumps({source: jinja.from_string(source).render() for source in sources}) + "\n")


if __name__ == "__main__":
    main()
