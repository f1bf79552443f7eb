"""Which call of one run is which call of another: by label, then key, then nearest request."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from lmcache.runs.compare.gist import Gist
from lmcache.runs.record import RecordedCall

Pair = tuple[RecordedCall, RecordedCall]
Calls = Sequence[RecordedCall]

_RARE_WORDS = 8
_CANDIDATES = 6
_MOST_WITH_A_WORD = 24
_LEAST_LIKENESS = 1 / 3


class Group(NamedTuple):
    """Calls of the two runs that may go together, and whether one label says that they do."""

    before: Calls
    after: Calls
    has_label: bool = False


def _series(call: RecordedCall) -> str | None:
    return call.series or call.key


# In the order in which they are tried. None pairs with nothing.
_IDENTITIES: tuple[Callable[[RecordedCall], Hashable], ...] = (
    lambda call: call.key and (call.label, call.role, call.key, call.said),
    lambda call: call.key and call.label and (call.label, call.role, _series(call), call.repeat),
    lambda call: call.key and call.label and (call.label, _series(call)),
    lambda call: call.key and (call.label, call.key),
    lambda call: None if call.key else (call.label, call.role, call.model, call.reason),
)


def pair_by_key(before: Calls, after: Calls) -> tuple[list[Pair], list[Pair], list[Group]]:
    """Pairs of the same request, pairs that are alone under one label, and groups of the rest."""
    keyed: list[Pair] = []
    shared = _requests_in(before) & _requests_in(after)
    rest = Group(_asking(before, shared), _asking(after, shared))
    for identity in _IDENTITIES:
        rest = pair_equal(rest, identity, keyed)
    rest = _without(Group(before, after), keyed)

    old, new = (_alone_under_their_labels(side) for side in (rest.before, rest.after))
    alone = [(old[name], call) for name, call in new.items() if name in old]
    del old, new
    rest = _without(rest, alone)
    labelled = _grouped(rest, lambda call: call.label is not None and (call.label, call.role))
    labelled.pop(False, None)
    groups = [Group(*sides, has_label=True) for sides in labelled.values() if all(sides)]
    rest = _without(rest, (side for group in groups for side in (group.before, group.after)))
    if shared:
        rest = pair_equal(pair_equal(rest, lambda call: call.key, keyed), _series, keyed)
    groups += [Group(*sides) for sides in _grouped(rest, lambda call: call.role).values()]
    return keyed, alone, groups


def _requests_in(calls: Calls) -> set[str | None]:
    return {call.key for call in calls} | {call.series for call in calls if call.series}


def _asking(calls: Calls, requests: set[str | None]) -> Calls:
    return [call for call in calls if call.key in requests or _series(call) in requests]


def _alone_under_their_labels(calls: Calls) -> dict[Hashable, RecordedCall]:
    found: dict[Hashable, RecordedCall] = {}
    shared = set()
    for call in calls:
        if call.label is not None and found.setdefault((call.label, call.role), call) is not call:
            shared.add((call.label, call.role))
    for name in shared:
        del found[name]
    return found


def _grouped(
    group: Group, name_of: Callable[[RecordedCall], Hashable]
) -> dict[Hashable, tuple[list[RecordedCall], list[RecordedCall]]]:
    groups: dict[Hashable, tuple[list[RecordedCall], list[RecordedCall]]]
    groups = defaultdict(lambda: ([], []))
    for side, calls in enumerate((group.before, group.after)):
        for call in calls:
            groups[name_of(call)][side].append(call)
    return groups


def _without(group: Group, paired: Iterable[Calls]) -> Group:
    if not (taken := set(map(id, chain.from_iterable(paired)))):
        return group
    before = [call for call in group.before if id(call) not in taken]
    return Group(before, [call for call in group.after if id(call) not in taken], group.has_label)


def pair_equal(
    group: Group, identity: Callable[[RecordedCall], Hashable], pairs: list[Pair]
) -> Group:
    """Adds the calls of equal identity to `pairs`, and returns the others."""
    if not (group.before and group.after):
        return group
    waiting: dict[Hashable, list[RecordedCall]] = {}
    for call in reversed(group.before):
        if name := identity(call):
            waiting.setdefault(name, []).append(call)
    left, taken = [], set()
    for call in group.after if waiting else ():
        if partners := waiting.get(identity(call)):
            taken.add(id(partners[-1]))
            pairs.append((partners.pop(), call))
        else:
            left.append(call)
    if not taken:
        return group
    return Group([c for c in group.before if id(c) not in taken], left, group.has_label)


def may_pair(group: Group) -> bool:
    """Calls with two different labels are about different things."""
    has_unlabelled = any(call.label is None for call in chain(group.before, group.after))
    return bool(group.before and group.after) and (group.has_label or has_unlabelled)


def pair_by_request(group: Group, gists: Mapping[str, Gist | None], pairs: list[Pair]) -> Group:
    """Adds the calls whose requests are nearest to `pairs`, and returns the others."""
    if any(call.key in gists for call in group.after):
        group = _pair_nearest(group, gists, pairs)
    if group.has_label:  # The label is evidence enough, where there are no requests to go by.
        group = pair_equal(group, lambda call: (call.said,), pairs)
        group = pair_equal(group, lambda call: True, pairs)
    return group


def _pair_nearest(group: Group, gists: Mapping[str, Gist | None], pairs: list[Pair]) -> Group:
    def gist_of(call: RecordedCall) -> Gist | None:
        return gists.get(call.key or "")

    group = pair_equal(group, lambda c: (g := gist_of(c)) and (g.turns, g.sample), pairs)
    group = pair_equal(group, lambda c: (g := gist_of(c)) and (g.turns,), pairs)
    before, after = (
        [(call, gist) for call in side if (gist := gist_of(call))]
        for side in (group.before, group.after)
    )
    taken: set[int] = set()
    known = len(pairs)
    for likeness, *_, old, new in sorted(_candidates(before, after), reverse=True):
        pair = before[old][0], after[new][0]
        is_near = likeness >= _LEAST_LIKENESS and None in (pair[0].label, pair[1].label)
        if (is_near or group.has_label) and taken.isdisjoint(map(id, pair)):
            taken.update(map(id, pair))
            pairs.append(pair)
    return _without(group, pairs[known:])


def _candidates(
    before: list[tuple[RecordedCall, Gist]], after: list[tuple[RecordedCall, Gist]]
) -> list[tuple[float, bool, int, int, int]]:
    """Likely pairs, by place and with their rank. Among many, those that share rare words."""
    holders: dict[int, list[int]] = {}
    if len(before) > _MOST_WITH_A_WORD:
        counts = Counter(chain.from_iterable(gist.words for _, gist in before))
        wanted = [
            sorted(filter(counts.__contains__, gist.words), key=counts.__getitem__)[:_RARE_WORDS]
            for _, gist in after
        ]
        holders = {word: [] for word in chain(*wanted) if counts[word] <= _MOST_WITH_A_WORD}
        for place, (_, gist) in enumerate(before):
            for word in filter(holders.__contains__, gist.words):
                holders[word].append(place)
    found = []
    for new, (_, gist) in enumerate(after):
        places: Sequence[int] = range(len(before))
        if len(before) > _MOST_WITH_A_WORD:
            votes = Counter(chain.from_iterable(holders.get(word, ()) for word in wanted[new]))
            places = [place for place, _ in votes.most_common(_CANDIDATES)]
        words = set(gist.words)
        for old in places:
            other = before[old][1]
            shared = len(words.intersection(other.words))
            likeness = 2 * shared / (len(words) + len(other.words) or 1)
            same_turn = len(other.turns) == len(gist.turns) and other.sample == gist.sample
            found.append((likeness, same_turn, -abs(old - new), old, new))
    return found
