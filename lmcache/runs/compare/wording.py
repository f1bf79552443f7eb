"""A comparison in the sentences that `lmcache diff` and the viewer both say."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lmcache.runs.compare.result import CallPair, RunDiff
from lmcache.runs.wording import count_of

_VERDICTS_SHOWN = 4
_NO_FIELDS = ("answer", "last line", "outcome")


def headline(found: RunDiff) -> str:
    others = found.asked_otherwise + len(found.added) + found.uncompared
    calls, changed = found.same + found.another_answer + others, len(found.changed_answers)
    news = {
        f"{found.asked_otherwise + found.uncompared:,} of {count_of(calls, 'call')} asked "
        "something else": found.asked_otherwise + found.uncompared,
        f"{count_of(len(found.added), 'call')} added": found.added,
        f"{count_of(len(found.dropped), 'call')} dropped": found.dropped,
    }
    if not (changed or any(news.values())):
        return f"Nothing changed: the same {count_of(calls, 'call')} got the same answers."
    least = "at least " * bool(found.uncompared)
    opening = f"{least}{count_of(changed, 'answer')} changed"
    fields = Counter(each.path for pair in found.changed_answers for each in pair.verdicts)
    for field, count in fields.most_common(1):
        if count < changed and field not in _NO_FIELDS:
            opening += f", {count:,} of them in `{field[:30]}`"
    if not changed:
        opening = "No change is known in the answers" if found.uncompared else "No answer changed"
    said = "; ".join([opening, *(line for line, is_news in news.items() if is_news)])
    return f"{said[0].upper()}{said[1:]}."


def call_counts(found: RunDiff) -> str:
    counts = {
        "got another answer": found.another_answer,
        "asked something else": found.asked_otherwise,
        "not paired": found.uncompared,
    }
    return ", ".join([f"{found.same:,} the same", *(f"{n:,} {k}" for k, n in counts.items() if n)])


def other_reasons(found: RunDiff, most: int | None) -> Iterator[str]:
    """Beside the causes: why the same request got another answer, and what was not compared."""
    again = [pair for pair in found.changed_answers if pair.kind == "answer"]
    for (role, how), count in Counter((p.after.role, _how(p)) for p in again).most_common(most):
        yield f"{count_of(count, f'{role} call' if role else 'call')}: the same request, {how}"
    if found.uncompared:
        why = "their requests are not stored" if found.is_complete else "--all reads them too"
        yield f"{count_of(found.uncompared, 'call')} with no label could not be paired: {why}"
    elif not found.is_complete:
        yield "(not every changed call was read; --all reads them)"


def _how(pair: CallPair) -> str:
    before, after = pair.before, pair.after
    if before.error or after.error:
        return "which failed" if after.error else "which had failed"
    if before.key != after.key:
        return "given another of its samples"
    if after.status == "hit":
        return "but the store had another answer"
    why = {"refreshed": "policy refresh", "miss": "it was not in the store"}.get(after.status)
    return f"asked anew ({why or after.reason})"


def verdicts_first(changed: Sequence[CallPair]) -> list[CallPair]:
    """Those with a short verdict are what a reader is looking for."""
    return sorted(changed, key=lambda pair: not pair.verdicts)


def common_verdicts(changed: Sequence[CallPair]) -> list[str]:
    verdicts = Counter((p.after.role, str(each)) for p in changed for each in p.verdicts)
    return [
        f"{count_of(count, f'{role} answer' if role else 'answer')} with {verdict}"
        for (role, verdict), count in verdicts.most_common(_VERDICTS_SHOWN)
        if count > 1
    ]
