"""A call's failure as a kept answer, and as an exception again."""

import sys
from typing import Any

from lmcache.cache.engine.events import CallEvent
from lmcache.cache.engine.question import shown_fingerprint
from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.lm.errors import LmProviderError
from lmcache.support import jsontext
from lmcache.wire.secrets import hide_key_shapes, scrub

_LONGEST_TEXT = 2**16
_PLAIN = (str, int, float, bool, type(None))


def failure_entry(event: CallEvent, error: Exception) -> LmCacheEntry:
    """The error's class, and those of its arguments and attributes that are plain values."""
    kind, question = type(error), event.question

    def kept(value: object) -> object:
        # A provider's error may quote the request, as AWS's does with its session token.
        if not isinstance(value, str):
            return value
        return hide_key_shapes(scrub(value, question.secrets()))[:_LONGEST_TEXT]

    are_plain = all(type(each) in _PLAIN for each in error.args)
    described = {
        "class": [kind.__module__, kind.__qualname__],
        "message": kept(str(error)),
        "args": [kept(each) for each in (error.args if are_plain else [str(error)])],
        "fields": {name: kept(each) for name, each in vars(error).items() if type(each) in _PLAIN},
    }
    return LmCacheEntry(
        key=event.key or "",
        provider=question.provider,
        fingerprint=shown_fingerprint(question),
        model=question.model,
        cost=event.spent,
        response=HttpResponse(status=500, body=jsontext.dump(described).decode()),
    )


def failure_from(entry: LmCacheEntry) -> Exception:
    """Of the same class if the program has loaded that. Nothing is imported or run to make it."""
    assert isinstance(entry.response, HttpResponse)
    described: dict[str, Any] = jsontext.load(entry.response.body)
    module, name = described["class"]
    try:
        kind: Any = sys.modules[module]
        for step in name.split("."):
            kind = vars(kind)[step]
        if not issubclass(kind, Exception):
            raise TypeError(name)
        built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        error: Exception = built_in.__new__(kind, *described["args"])
        built_in.__init__(error, *described["args"])
        error.args = tuple(described["args"])
        vars(error).update(described["fields"])
        str(error)
    except Exception:
        return LmProviderError(f"{name}: {described['message']}")
    return error
