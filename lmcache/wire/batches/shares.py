"""Sharing out a total by weight, so that the shares add up to it exactly."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate, pairwise

_FINER_PLACES = 6


def whole_shares(total: int, weights: Sequence[int]) -> list[int]:
    whole = sum(weights)
    so_far = [0, *((total * part + whole // 2) // whole for part in accumulate(weights))]
    return [after - before for before, after in pairwise(so_far)]


def decimal_shares(total: Decimal, weights: Sequence[int]) -> list[Decimal]:
    places = _FINER_PLACES - min(int(total.as_tuple().exponent), 0)
    shares = whole_shares(int(total.scaleb(places)), weights)
    return [Decimal(share).scaleb(-places).normalize() for share in shares]
