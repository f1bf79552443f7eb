"""Reading an answer into a pydantic model."""

import re
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from lmcache.cache.outcome import Cached
from lmcache.lm.cost import Metered
from lmcache.lm.errors import LmError
from lmcache.lm.request import JsonSchemaOutput
from lmcache.lm.response import LmResponse

M = TypeVar("M", bound=BaseModel)

_FENCE = "```"
_PROBLEMS_SHOWN = 5


class ParseError(LmError):
    """No attempt gave a valid answer. `text` is the last one, and `result` has it with its cost."""

    def __init__(self, message: str, *, result: Metered[LmResponse] | None = None) -> None:
        super().__init__(message)
        self.result = result
        self.text = result.value.text if result else ""


class Parser(Generic[M]):
    """Asks for answers of one `kind`, and reads them."""

    def __init__(self, kind: type[M]) -> None:
        if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
            raise TypeError(f"cannot parse into {kind!r}; give a subclass of pydantic's BaseModel")
        self._kind = kind
        self.output = JsonSchemaOutput(
            name=re.sub("[^A-Za-z0-9_-]", "_", kind.__name__)[:64],
            json_schema=kind.model_json_schema(),
        )

    def read(self, text: str) -> M | str:
        """The value, or what is wrong with the answer."""
        text = text.strip()
        if text.startswith(_FENCE) and text.endswith(_FENCE):
            text = text.strip("`").removeprefix("json")
        try:
            return self._kind.model_validate_json(text)
        except ValidationError as error:
            return "; ".join(
                f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}"
                for each in error.errors()[:_PROBLEMS_SHOWN]
            )
        except Exception as error:  # A validator's own bug must not cost the paid answer.
            return f"{type(error).__name__}: {error}"

    def typed(self, result: Cached[LmResponse]) -> Cached[M]:
        value = self.read(result.value.text)
        if isinstance(value, str):
            text = result.value.text
            raise ParseError(
                f"no valid {self._kind.__name__} came back ({value}); the last answer was "
                f"{text[:200]!r}{'...' if len(text) > 200 else ''}; "
                "more attempts go on from there, and the policy refresh starts again",
                result=result,
            )
        return Cached(value, result.cost, result.cache)
