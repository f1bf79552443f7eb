"""Templates, and the rules by which other people's text enters them."""

import re
from datetime import datetime
from functools import partial
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse

from lmcache import manage
from lmcache.runs import wording
from lmcache.support import units
from lmcache.view.charts import shares_of
from lmcache.view.transcript import SHOWN_CHARACTERS
from lmcache.view.words import marked, marked_if_alike

_LONGEST_NAME = 300
# Controls, marks that turn the text around them, and halves of a character.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)"
)
_SIGNS = {" ": "·", "\n": "↵\n", "\t": "→\t", "\r": "\\r"}


def render(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    """`url(*steps, **query)` links to a page, and `here(**query)` to this one with changes."""

    def here(**changes: object) -> Markup:
        return _link(quote(request.scope["path"]), {**request.query_params, **changes})

    page = _templates.get_template(f"{template}.html").render(
        url=partial(url, request), here=here, query=request.query_params, **values
    )
    return HTMLResponse(page.encode(errors="replace"), status)


def url(request: Request, *steps: object, **query: object) -> Markup:
    path = "/".join(quote(str(step), safe="", errors="replace") for step in steps)
    return _link(f"{request.app.state.root}/{path}", query)


def _link(path: str, query: dict[str, object]) -> Markup:
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return escape(f"{path}?{given}" if given else path)


def _whole(text: str) -> Markup:
    return escape(_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text))


def _shortened(value: object) -> object:
    """Every text is cut short, unless a template asks for the whole: any name can be huge."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return _whole(value[:_LONGEST_NAME] + "…" * (len(value) > _LONGEST_NAME))


def _visible(changed: str) -> str:
    """A change in which there may be nothing to see, with a sign for each blank character."""
    if changed.isspace():
        return "".join(_SIGNS.get(each) or ascii(each)[1:-1] for each in changed)
    return "".join(
        each if each.isprintable() or each in _SIGNS else ascii(each)[1:-1] for each in changed
    )


def _opening(text: str, characters: int) -> str:
    """The start of a text that is long enough to fold, or else all of it."""
    lines = characters // 70
    if len(text) <= characters * 1.5 and text.count("\n") <= lines * 1.5:
        return text
    return "\n".join(re.sub(r" \S{1,30}\Z", "", text[:characters]).split("\n")[:lines])


def _local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 0.9995 else units.duration(seconds, 1)


def _with_code(sentence: str) -> Markup:
    """Sets what is between backticks as code."""
    pieces = map(_whole, sentence[: 2 * _LONGEST_NAME].split("`"))
    code = Markup("<code>{}</code>").format
    return Markup().join(code(each) if place % 2 else each for place, each in enumerate(pieces))


def _hit_rate(totals: manage.RunTotals) -> str:
    """Rounded down, so that 100% means every call."""
    return f"{100 * totals.hits // totals.calls}%" if totals.calls else "-"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


_templates = Environment(
    loader=PackageLoader("lmcache.view"),
    autoescape=True,
    finalize=_shortened,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "SHOWN_CHARACTERS": SHOWN_CHARACTERS,
    "marked": marked,
    "marked_if_alike": marked_if_alike,
    "shares_of": shares_of,
}
_templates.filters |= {
    "whole": _whole,
    "visible": _visible,
    "opening": _opening,
    "local_time": _local_time,
    "seconds": _seconds,
    "counted": _counted,
    "number": "{:,}".format,
    "with_code": _with_code,
    "hit_rate": _hit_rate,
    "money": wording.money,
    "spent": wording.spent,
    "saved": wording.saved,
}
