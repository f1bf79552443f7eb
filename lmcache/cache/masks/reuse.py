"""Whether an entry that was keyed with other masks, or none, answers a request under these."""

from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import UncacheableError
from lmcache.cache.keys.key import draft_for_json
from lmcache.cache.keys.record import Record, is_digest
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.request import Masked, mask_record
from lmcache.cache.masks.rewriting import masking_of


class Identified(NamedTuple):
    """A recorded request, masked. Two with one `identity` have one masked key for each sample."""

    identity: bytes
    masked: Masked


def identify(record: Record, fingerprint: str, namespace: str, masks: Masks) -> Identified | None:
    """None if the record does not show all that its key was made from."""
    masked = mask_record(record, masks)
    if masked is None or _masks_a_digest(record, masked):
        return None
    try:
        draft = draft_for_json("record", (fingerprint, masked.fields), namespace)
    except UncacheableError:
        return None
    return Identified(draft.digest(16), masked)


def identify_entry(entry: LmCacheEntry, masks: Masks) -> Identified | None:
    if entry.request is None:
        return None
    return identify(entry.request, entry.fingerprint, entry.namespace, masks.as_for(entry))


def with_masking(entry: LmCacheEntry, masked: Masked) -> LmCacheEntry:
    """An entry with what a hit needs to know of `masked`, which is its own request."""
    masking = masking_of(masked, entry.response)
    return with_fields(entry, masks=masking, version=2 if masking else 1)


def _masks_a_digest(record: Record, masked: Masked) -> bool:
    """A pattern may match within the digest of a secret, where it would not match the secret."""
    if all(mask.finds_all for mask, _ in masked.values):
        return False
    return _count_digests(record) != _count_digests(masked.fields)


def _count_digests(value: object) -> int:
    afters = repr(value).split("blake3:")[1:]
    return sum(is_digest(f"blake3:{each[:32]}") for each in afters)
