"""Advice on flags, in words."""

from compiler_opt.advice.advise import Finding, FlagAdvice


def table(advice: FlagAdvice) -> str:
    """For the terminal."""
    lines, plain = [], advice.plain_bytes or 1
    if advice.savings:
        lines += [f"Flags that would make the linked size of {plain:,} bytes smaller:"]
        lines += [f"{'Bytes':>11} {'%':>5}  {'Add to':16}  Flag, and what you give up"]
    for each in advice.savings:
        saved, mark = each.saved or 0, " *" * each.is_harmless
        lines += [f"{saved:11,} {100 * saved / plain:5.1f}  {each.flag.where:16}  "]
        lines[-1] += each.flag.words + mark
        lines += [f"{'':39}{each.flag.gives_up}"]
    if any(each.is_harmless for each in advice.savings):
        lines += ["* Harmless: the program can still do all that it could, and needs nothing more."]
    if (both := advice.together) and both.saved is not None:
        share = f"{both.saved:,} bytes ({both.saved / plain:.1%})"
        lines += [f"The harmless flags together save {share}:"]
        lines += [f"  compile: {both.flag.compile}"] * bool(both.flag.compile)
        lines += [f"  link:    {both.flag.link}"] * bool(both.flag.link)
    tried = [*advice.findings, *filter(None, [advice.together])]
    for each in (each for each in tried if each.failure):
        lines += [f"The program does not build with {each.flag.words}:", f"  {each.failure}"]
    if useless := [each for each in advice.findings if each.saved is not None and each.saved <= 0]:
        lines += [f"These save nothing by themselves: {_listed(useless)}."]
    if advice.unmeasured:
        lines += [f"There was no time to measure these: {_listed(advice.unmeasured)}."]
    return "\n".join(lines) or "The build has every size flag that applies to it."


def free_bytes(advice: FlagAdvice) -> list[tuple[str, int | None]]:
    """For the report: a sentence for each flag that pays or may, and what it saves."""
    return [
        (f"Add {flag.words} to the {flag.where} flags. You give up: {flag.gives_up}.", each.saved)
        for each in (*advice.savings, *advice.unmeasured)
        for flag in [each.flag]
    ]


def _listed(findings: list[Finding]) -> str:
    return ", ".join(each.flag.words for each in findings)
