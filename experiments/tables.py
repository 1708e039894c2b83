"""The Markdown tables of docs/results.md."""

from collections.abc import Callable
from statistics import fmean

from . import plan
from .arms import Arm, arm, headline, seeded, trainers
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


def over(method: str, baseline: Callable[[Arm], Arm]) -> Callable[[Arm], str]:
    def cell(a: Arm) -> str:
        other = baseline(a)
        return percent(gain(other.rewards(method), a.rewards(method)), "+") if other.runs and other != a else NOTHING

    return cell


def against(method: str, baseline: Callable[[Arm], Arm]) -> Columns:
    """Return the columns that split an arm's gain over its untrained baseline."""

    def from_finishing(a: Arm) -> str:
        before = baseline(a)
        part = gain_from_finishing(before.rewards(method), before.finished(), a.finished()) if before.runs and before != a else None
        return NOTHING if part is None else f"{100 * part:+.1f}".replace("-", "−")

    return {"Finished": lambda a: f"{100 * fmean(a.finished()):.1f}", "Gain": over(method, baseline), "From finishing": from_finishing}


LOOP: Columns = {
    "Solver": score("solver"),
    "Loop": score("team"),
    "Loop − Solver": lambda a: percent(gain(a.rewards("solver"), a.rewards("team")), "+"),
    "Vote": score("vote"),
    "Verifier": lambda a: percent(a.balanced_accuracy()),
}


def team() -> str:
    return table("Roles trained", headline(), LOOP | {"Seeds": lambda a: f"{len(a.runs)} of {len(plan.SEEDS)}"})


def by_seed(method: str) -> Callable[[Arm], str]:
    return lambda a: ", ".join(f"{100 * mean:.1f}" for mean in a.each_seed(method))


def team_seeds() -> str:
    arms = headline()
    return table("Roles trained", arms, {"Loop, by seed": by_seed("team"), "Solver, by seed": by_seed("solver")} | against("solver", lambda _: arms[0]))


def team_selections() -> str:
    arms = [seeded("`balanced`", "team-all"), *(seeded(f"`{rule}`", f"team-{rule}") for rule in plan.OTHER_SELECTIONS)]
    return table("Selection", arms, LOOP | {"Loop, by seed": by_seed("team")})


def team_swapped() -> str:
    return table("Solver, seed 0", [arm("135M, trained", "team-all-0"), arm("360M, untrained", "team-swapped")], LOOP)


def research() -> str:
    both, alone = (
        [arm(f"{state}{label}", f"research-{state.lower()}{name}") for state in ("Untrained", "Trained")]
        for label, name in (("", ""), (", no System 1", "-alone"))
    )
    gains = against("team", lambda a: both[0] if a in both else alone[0])
    system1 = over("team", lambda a: alone[both.index(a)] if a in both else a)
    return table("", both + alone, {"F1": score("team"), "Over no System 1": system1} | gains)


def code() -> str:
    labels = {"untrained": "Untrained", "grpo": "Plain GRPO", "one": "One agent's tree", "two": "Two agents' tree", "unshaped": "No shaping"}
    alone = [arm(label, f"code-{key}") for key, label in labels.items()]
    both = [arm(labels[key], f"code-{key}-both") for key in ("untrained", "two", "unshaped")]
    untrained, grpo = alone[:2]
    first_tries = {"pass@1": score("solver"), "Over plain GRPO": over("solver", lambda _: grpo)} | against("solver", lambda _: untrained)
    searches: Columns = {
        "With search": score("team"),
        "Over plain GRPO": over("team", lambda _: grpo),
        "pass@4": score("any_node"),
        "Mended": lambda a: f"{100 * a.runs[0]['result']['tree']['mended']:.1f}",
    }
    searchers = alone + [Arm(f"{a.label}, both agents search", a.runs) for a in both]
    return "\n\n".join([table("First try", alone, first_tries), table("A tree of 4", searchers, searches)])


def svamp() -> str:
    before = arm("Untrained", "svamp-untrained")
    arms = [before, arm("Untrained, with 128 tokens", "svamp-untrained-long"), arm("Trained", "svamp-trained")]
    return table("", arms, {"Accuracy": score("solver")} | against("solver", lambda _: before))


def trl() -> str:
    def reward(steps: slice) -> Callable[[Arm], str]:
        def cell(a: Arm) -> str:
            means = [100 * fmean(curve[steps]) for curve in a.curves()]
            return f"{fmean(means):.1f} ({', '.join(f'{mean:.0f}' for mean in means)})"

        return cell

    def seconds(a: Arm) -> str:
        each = (f"{Arm(a.label, [run]).seconds()[-1]:.0f}" for run in a.runs)
        return f"{a.seconds()[-1]:.0f} ({', '.join(each)})"

    columns: Columns = {f"Reward, steps {first + 1} to {first + 10}": reward(slice(first, first + 10)) for first in (0, 10, 20)}
    columns["Seconds, steps 2 to 30"] = seconds
    columns["Processor"] = lambda a: "; ".join(sorted({run["processor"] for run in a.runs}))
    return table("", trainers(), columns)
