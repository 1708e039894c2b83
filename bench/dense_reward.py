"""A reward under which every group has a gradient, so that neither trainer can skip any."""


def length_mod_seven(completions: list[str], **_: object) -> list[float]:
    return [len(reply) % 7 / 6 for reply in completions]
