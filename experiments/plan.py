"""Every experiment, in the order in which they are run."""

from .experiment import Experiment, Json, read_run_file

TEAM, RESEARCH, GRPO = "examples/team.yaml", "examples/research.yaml", "examples/grpo.yaml"
CODE, SVAMP = "experiments/code.yaml", "experiments/svamp.yaml"
SEEDS = (0, 1, 2)
OTHER_SELECTIONS = ("adaptive", "random")


def headline(seed: int) -> list[Experiment]:
    # A Verifier that can raise no alarm saves sampling a Corrector that would not be trained.
    alarms = "solve_verify_correct.fail_words"
    solver_only: Json = {"roles.verifier.train": False, "roles.corrector.train": False, alarms: ["never"]}
    return [
        Experiment(f"team-all-{seed}", TEAM, {"seed": seed}),
        Experiment(f"team-untrained-{seed}", TEAM, None, {"seed": seed}),
        Experiment(f"team-solver-{seed}", TEAM, {"seed": seed} | solver_only, {alarms: ["odd"]}),
        Experiment(f"team-checkers-{seed}", TEAM, {"seed": seed, "roles.solver.train": False}),
    ]


def selections(seed: int) -> list[Experiment]:
    return [Experiment(f"team-{rule}-{seed}", TEAM, {"seed": seed, "solve_verify_correct.selection": rule}) for rule in OTHER_SELECTIONS]


def swapped() -> Experiment:
    larger = read_run_file(TEAM)["agents"]["writer"] | {"model": "HuggingFaceTB/SmolLM2-360M-Instruct"}
    return Experiment("team-swapped", TEAM, {"seed": 0}, {"agents.larger": larger, "roles.solver.agent": "larger"})


def beside_trl(seed: int) -> list[Experiment]:
    # TRL samples at temperature 1, grades cut-off replies, and trains on uniform groups, as any entropy bonus makes marsflow do.
    as_trl: Json = {
        "training": {"schedule": "lockstep", "steps": 30, "groups_per_step": 4, "learning_rate": 3e-4},
        "sampling": {"group_size": 8, "temperature": 1, "max_tokens": 24},
        "data.shuffle": False,
        "reward.truncated": "grade",
        "loss.entropy": 1e-9,
    } | ({"seed": seed} if seed else {})
    return [Experiment(f"grpo-{trainer}-{seed}", GRPO, as_trl, timed_by=trainer) for trainer in ("marsflow", "trl")]


def real_data() -> list[Experiment]:
    return [
        Experiment("svamp-trained", SVAMP, {}, public_data="svamp.json"),
        Experiment("svamp-untrained", SVAMP, public_data="svamp.json"),
        Experiment("svamp-untrained-long", SVAMP, None, {"eval.max_tokens": 128}, public_data="svamp.json"),
    ]


def research() -> list[Experiment]:
    every_problem: Json = {"eval.limit": 200}
    alone: Json = {"dual_system.system1": False}
    halfway: Json = {"training.steps": 5}  # by its last step the example answers everything, which would hide any difference
    as_many_questions: Json = {"training.groups_per_step": 3}  # the example's 6 are half System 1's
    return [
        Experiment("research-untrained", RESEARCH, None, every_problem),
        Experiment("research-trained", RESEARCH, halfway, every_problem),
        Experiment("research-untrained-alone", RESEARCH, None, every_problem | alone),
        Experiment("research-trained-alone", RESEARCH, halfway | alone | as_many_questions, every_problem),
    ]


def code() -> list[Experiment]:
    file = read_run_file(CODE)
    coder, tree = file["roles"]["coder"], file["tree_search"]
    alone: Json = {"agents": {"instruct": file["agents"]["instruct"]}, "tree_search.agents": ["instruct"]}
    grpo: Json = {
        "recipe": "grpo",
        "agents": alone["agents"],
        "roles": {"solver": coder | {"prompt": "# {{ columns.question }}"}},
        "sampling.group_size": tree["nodes"],
        "tree_search": None,
    }
    as_tree: Json = {"recipe": "tree-search", "roles": {"coder": coder}, "tree_search": tree | {"agents": ["instruct"]}}
    unshaped: Json = {"tree_search.shaping": 0}
    return [
        Experiment("code-untrained", CODE, None, alone),
        Experiment("code-grpo", CODE, grpo, as_tree),
        Experiment("code-one", CODE, alone),
        Experiment("code-two", CODE, {}, alone),
        Experiment("code-unshaped", CODE, unshaped, alone),
        Experiment("code-untrained-both", CODE),
        Experiment("code-two-both", CODE, {}),
        Experiment("code-unshaped-both", CODE, unshaped),
    ]


def everything() -> dict[str, Experiment]:
    seeded = [experiment for part in (headline, selections, beside_trl) for seed in SEEDS for experiment in part(seed)]
    return {e.name: e for e in [*seeded, swapped(), *real_data(), *research(), *code()]}
