"""The Markdown tables of docs/results.md."""

from collections.abc import Callable
from statistics import fmean

from . import plan
from .arms import Arm, arm, headline, trainers
from .intervals import Estimate, gain, gain_from_finishing, share

Columns = dict[str, Callable[[Arm], str]]
NOTHING = "–"


def percent(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return NOTHING
    return f"{100 * estimate.mean:{sign}.1f} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})".replace("-", "−")


def table(corner: str, arms: list[Arm], columns: Columns) -> str:
    not_run = ["not yet run", *[""] * (len(columns) - 1)]
    rows = [[a.label, *([cell(a) for cell in columns.values()] if a.runs else not_run)] for a in arms]
    head, *body = ("| " + " | ".join(row) + " |" for row in [[corner, *columns], *rows])
    return "\n".join([head, "|---" * (len(columns) + 1) + "|", *body])


def score(method: str) -> Callable[[Arm], str]:
    return lambda a: percent(share(a.rewards(method)))


def against(method: str, baseline: Callable[[Arm], Arm]) -> Columns:
    """Return the columns that split an arm's gain over its untrained baseline."""

    def whole(a: Arm) -> str:
        before = baseline(a)
        return percent(gain(before.rewards(method), a.rewards(method)), "+") if before.runs and before != a else NOTHING

    def from_finishing(a: Arm) -> str:
        before = baseline(a)
        part = gain_from_finishing(before.rewards(method), before.finished(), a.finished()) if before.runs and before != a else None
        return NOTHING if part is None else f"{100 * part:+.1f}".replace("-", "−")

    return {"Finished": lambda a: f"{100 * fmean(a.finished()):.1f}", "Gain": whole, "From finishing": from_finishing}


LOOP: Columns = {
    "Solver": score("solver"),
    "Loop": score("team"),
    "Loop − Solver": lambda a: percent(gain(a.rewards("solver"), a.rewards("team")), "+"),
    "Vote": score("vote"),
    "Verifier": lambda a: percent(a.balanced_accuracy()),
}


def team() -> str:
    return table("Roles trained", headline(), LOOP | {"Seeds": lambda a: f"{len(a.runs)} of {len(plan.SEEDS)}"})


def team_seeds() -> str:
    def each(method: str) -> Callable[[Arm], str]:
        return lambda a: ", ".join(f"{100 * mean:.1f}" for mean in a.each_seed(method))

    arms = headline()
    return table("Roles trained", arms, {"Loop, by seed": each("team"), "Solver, by seed": each("solver")} | against("solver", lambda _: arms[0]))


def team_variants() -> str:
    selections = [arm(f"`{rule}`", f"team-{rule}") for rule in plan.OTHER_SELECTIONS]
    return table("Seed 0", [arm("`balanced`", "team-all-0"), *selections, arm("`balanced`, with the 360M Solver", "team-swapped")], LOOP)


def research() -> str:
    both, alone = arm("Untrained", "research-untrained"), arm("Untrained, no System 1", "research-untrained-alone")
    arms = [both, arm("Trained", "research-trained"), alone, arm("Trained, no System 1", "research-trained-alone")]
    return table("", arms, {"F1": score("team")} | against("team", lambda a: both if a in arms[:2] else alone))


def code() -> str:
    labels = {"untrained": "Untrained", "grpo": "Plain GRPO", "one": "One agent's tree", "two": "Two agents' tree", "unshaped": "No shaping"}
    alone = [arm(label, f"code-{key}") for key, label in labels.items()]
    both = [arm(labels[key], f"code-{key}-both") for key in ("untrained", "two", "unshaped")]
    scores = {"pass@1": score("solver"), "With search": score("team"), "pass@4": score("any_node")}
    scores["Mended"] = lambda a: f"{100 * a.runs[0]['result']['tree']['mended']:.1f}"
    return "\n\n".join([table("The first agent alone", alone, scores | against("solver", lambda _: alone[0])), table("Both agents", both, scores)])


def svamp() -> str:
    before = arm("Untrained", "svamp-untrained")
    arms = [before, arm("Untrained, with 128 tokens", "svamp-untrained-long"), arm("Trained", "svamp-trained")]
    return table("", arms, {"Accuracy": score("solver")} | against("solver", lambda _: before))


def trl() -> str:
    def reward(steps: slice) -> Callable[[Arm], str]:
        return lambda a: f"{100 * fmean(step['reward']['solver'] for step in a.runs[0]['steps'][steps]):.1f}"

    columns: Columns = {f"Reward, steps {first + 1} to {first + 10}": reward(slice(first, first + 10)) for first in (0, 10, 20)}
    return table("", trainers(), columns | {"Seconds, steps 2 to 30": lambda a: f"{a.seconds()[-1]:.0f}"})
