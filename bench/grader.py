"""Compare `marsflow grade` with math-verify on MATH answers that are rewritten, rightly and wrongly.

Prints each case on which the two differ, and then their agreement.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

from math_verify import parse, verify

LEAST_AGREEMENT = 0.97
FRACTION = r"\\d?frac\{(\d+)\}\{(\d+)\}"


def as_decimal(answer: str) -> str:
    match = re.fullmatch(FRACTION, answer)
    return f"{float(Fraction(int(match[1]), int(match[2]))):.8f}".rstrip("0") if match else re.sub(r"^(-?\d+)$", r"\1.0", answer)


# A rewrite that leaves an answer as it is makes no case.
REWRITES: dict[str, Callable[[str], str]] = {
    "spacing": lambda a: a.replace(" ", "").replace(",", ", ") if "\\text" not in a and not re.search(r"\d,\S*\d{3}|[a-z] [a-z]", a) else a,
    "dfrac": lambda a: a.replace("\\frac", "\\dfrac"),
    "slash": lambda a: re.sub(f"^(-?){FRACTION}$", r"\1\2/\3", a),
    "unreduced": lambda a: re.sub(FRACTION, lambda m: f"\\frac{{{2 * int(m[1])}}}{{{2 * int(m[2])}}}", a),
    "decimal": as_decimal,
    "brackets": lambda a: a.replace("\\left", "").replace("\\right", ""),
    "no unit": lambda a: re.sub(r"\^\\circ$|^\\\$|(?<=\d)\s*\\(?:text|mbox)\{ [a-z ]+\}(\^\d)?$", "", a),
    "assigned": lambda a: f"x = {a}" if re.fullmatch(rf"-?(\d+|{FRACTION})", a) else a,
    "root inside": lambda a: re.sub(r"^(\d+)\s*\\sqrt\{(\d+)\}$", lambda m: f"\\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}", a),
    "terms swapped": lambda a: re.sub(r"^([\w^]+)\s*\+\s*([^-+=,()]+)$", r"\2 + \1", a),
    "items reversed": lambda a: re.sub(r"^([(\[]?)(-?\d+),\s*(-?\d{1,2})([)\]]?)$", r"\1\3, \2\4", a),
    "off by one": lambda a: re.sub(r"\d+", lambda m: str(int(m[0]) + 1), a, count=1),
    "negated": lambda a: a[1:] if a.startswith("-") else f"-{a}" if re.match(r"\d|\\frac|\\sqrt", a) else a,
    "inverted": lambda a: re.sub(FRACTION, r"\\frac{\2}{\1}", a),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a built marsflow")
    parser.add_argument("data", type=Path, help="MATH-500, as a JSON array with an answer in each row")
    args = parser.parse_args()

    answers = [row["answer"] for row in json.loads(args.data.read_text())]
    cases = [(name, answer, rewrite(answer)) for answer in answers for name, rewrite in REWRITES.items() if rewrite(answer) != answer]
    replies = [f"So the answer is $\\boxed{{{written}}}$." for _, _, written in cases]
    lines = "".join(json.dumps({"response": reply, "answer": case[1]}) + "\n" for case, reply in zip(cases, replies))
    graded = subprocess.run([args.binary, "grade", "-"], input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    agreed = accepted = 0
    for (name, answer, written), reply, line in zip(cases, replies, graded.splitlines(), strict=True):
        ours, theirs = json.loads(line)["score"] == 1, verify(parse(f"$\\boxed{{{answer}}}$"), parse(reply))
        agreed, accepted = agreed + (ours == theirs), accepted + ours
        if ours != theirs:
            print(f"{name}: {written}   against   {answer}   marsflow {ours}, math-verify {theirs}")
    print(f"They agree on {agreed} of {len(cases)} cases ({agreed / len(cases):.1%}). marsflow accepts {accepted}.")
    if agreed < LEAST_AGREEMENT * len(cases):
        sys.exit(f"The agreement should be at least {LEAST_AGREEMENT:.0%}.")


if __name__ == "__main__":
    main()
