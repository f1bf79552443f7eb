import pytest

from lmcache import LmCacheEntry
from lmcache.testing import StoreContract
from tests.helpers import DictStore


class TestBuiltInStores(StoreContract):
    pass


class BytesStore(DictStore):
    async def get(self, key):
        return LmCacheEntry.from_bytes(self.entries[key]) if key in self.entries else None

    async def put(self, key, entry):
        self.entries[key] = entry.to_bytes()


class TestAStoreWithOnlyGetAndPut(StoreContract):
    @pytest.fixture
    def store(self):
        return BytesStore()


def test_the_contract_fails_a_store_that_does_not_replace():
    class KeepsTheFirst(DictStore):
        async def put(self, key, entry):
            self.entries.setdefault(key, entry)

    with pytest.raises(AssertionError):
        StoreContract().test_put_replaces_that_entry_only(KeepsTheFirst())
