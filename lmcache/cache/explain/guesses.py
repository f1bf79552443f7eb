"""What in a difference looks arbitrary: a field, a random code, or the path of another clone."""

import re
from collections.abc import Iterator

from lmcache.cache.explain.diff import Change
from lmcache.cache.masks.mask import DISTINCTIVE, PATTERN_PREFIX

HOLE = "\0"  # Where a value has been masked already.

# What clients tell a provider for its logs and its routing. No model reads it.
_BOOKKEEPING = re.compile(
    r"metadata|requestMetadata|labels|user|safety_identifier"
    r"|(\w+_)?(session|trace|request|run|user|correlation)_?id",
    re.IGNORECASE,
).fullmatch
_WORDS = ("([A-Za-z0-9]+)", "([A-Za-z0-9_-]+)")
_CONTEXT_WORDS, _CONTEXT_CHARACTERS = 3, 40
_PLAIN = frozenset(" _-:=/,;<>#@!%&~")
_SET_APART = frozenset("().*+?{}|$")


def arbitrary_field(change: Change) -> str | None:
    """The path of the field of an HTTP body at which this change is, if it is one to ignore."""
    names = [step for step in change.path[1:] if isinstance(step, str)]
    is_plain = change.path == ("body", *names) and all(re.fullmatch(r"[\w-]+", n) for n in names)
    return ".".join(names) if is_plain and names and _BOOKKEEPING(names[0]) else None


def patterns_for(before: str, after: str) -> dict[tuple[str, str], str | None] | None:
    """For each pair of random codes in which two texts differ, a mask, if it has words around it.

    None if they differ in anything else.
    """
    for word in _WORDS:
        old, new = re.split(word, before), re.split(word, after)
        if len(old) != len(new) or old[::2] != new[::2]:
            continue
        places = [at for at in range(1, len(old), 2) if old[at] != new[at]]
        shapes = {(old[at], new[at]): _shape(old[at], new[at]) for at in places}
        if not all(shapes.values()) or any(old[at - 2] == "blake3" for at in places):
            continue
        fixed = [HOLE if one != other else one for one, other in zip(old, new, strict=True)]
        patterns: dict[tuple[str, str], str | None] = dict.fromkeys(shapes)
        for at in places:
            pair = old[at], new[at]
            left, right = "".join(fixed[max(at - 12, 0) : at]), "".join(fixed[at + 1 : at + 12])
            patterns[pair] = patterns[pair] or _in_context(left, f"({shapes[pair]})", right)
        return patterns
    return None


def _shape(one: str, other: str) -> str | None:
    """A pattern for two words, if they look drawn at random, or are seconds since 1970."""
    both, shortest = one + other, min(len(one), len(other))
    count = f"{{{shortest}}}" if len(one) == len(other) else f"{{{DISTINCTIVE},}}"
    if all(re.fullmatch("1[6-9]([0-9]{8}|[0-9]{11})", each) for each in (one, other)):
        return f"[0-9]{count}"
    if shortest < DISTINCTIVE or 2 * sum(map(str.__ne__, one, other)) < shortest:
        return None
    for digits in ("0-9a-f", "0-9A-F"):
        if re.fullmatch(f"[{digits}]+", both):
            return None if both.isdigit() or both.isalpha() else f"[{digits}]{count}"
    # Names such as "player12" and "Python3" change between letters and digits only once.
    switch = "(?=[0-9][A-Za-z]|[A-Za-z][0-9])"
    if max(len(re.findall(switch, each)) for each in (one, other)) < 2:
        return None
    return f"[A-Za-z0-9{'' if both.isalnum() else '_-'}]{count}"


def _in_context(left: str, value: str, right: str) -> str | None:
    left, right = re.split(f"[\n{HOLE}]", left)[-1], re.split(f"[\n{HOLE}]", right)[0]
    opening = re.search(rf"(?:\w+\W*){{1,{_CONTEXT_WORDS}}}\Z", left[-_CONTEXT_CHARACTERS:])
    if opening:
        closing = right[:1] if right[:1] in (")", ">") else ""
        return f"{PATTERN_PREFIX}{_literal(opening[0])}{value}{_literal(closing)}"
    following = re.match(rf"(?:\W*\w+){{1,{_CONTEXT_WORDS}}}", right[:_CONTEXT_CHARACTERS])
    return following and f"{PATTERN_PREFIX}{value}{_literal(following[0])}"


def _literal(text: str) -> str:
    """With no backslash or quote, so that it is the same in TOML, Python, a shell and an error."""
    return "".join(
        each if each.isalnum() or each in _PLAIN else f"[{each}]" if each in _SET_APART else "."
        for each in text
    )


def other_roots(root: str, with_root: str, other: str) -> Iterator[str]:
    """Absolute paths that `other` has where the first text has `root`."""
    left, is_there, right = with_root.partition(root)
    if is_there:
        opening = re.escape(left.rpartition(HOLE)[2][-10:])
        closing = re.escape(re.split(rf"[\s{HOLE}]", right)[0][:20]) or r"(?!\S)"
        for path in re.findall(rf"{opening}((?:[A-Za-z]:\\|/)\S{{1,200}}?){closing}", other)[:3]:
            if not (path.startswith(f"{root}/") or root.startswith(f"{path}/")):
                yield path
