"""A server that is dead, hung or paused, alone or in a cluster."""

import asyncio
import socket
import threading
from collections import Counter

import pytest

from lmcache import CachedLm, LmCacheError, manage, open_store
from lmcache.stores.redis.link import RedisLink
from lmcache.testing.contract import StoreContract
from tests.helpers import ask, counting_lm, keys_of
from tests.redis_server import RedisServer, redis_cluster, wait_until
from tests.reliability.helpers import answers_to
from tests.stores.conversations import assert_whole, put, turns

IMPATIENT = "socket_timeout=0.5"


@pytest.fixture
def server(needs_redis):
    with RedisServer() as server:
        yield server


@pytest.fixture
def failures(monkeypatch):
    """Each time that a call tried the server in vain. Those that skip it are not here."""
    seen, explain = [], RedisLink._failure
    monkeypatch.setattr(
        RedisLink, "_failure", lambda *given: seen.append(given[1]) or explain(*given)
    )
    return seen


@pytest.fixture
def dns(monkeypatch):
    """`dns["port"]` is where on loopback the name redis.test leads."""
    record, look_up = {}, socket.getaddrinfo

    def resolve(host, port, *rest):
        return look_up(
            *(("127.0.0.1", record["port"]) if host == "redis.test" else (host, port)), *rest
        )

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return record


def status_of(lm, prompt, policy=None):
    return lm.complete_sync(ask(str(prompt)), policy).cache.status


def wait_until_stored(lm, prompt):
    wait_until(lambda: status_of(lm, prompt) == "hit", "the server's return")


def probes():
    return {each for each in threading.enumerate() if each.name == "lmcache-redis-probe"}


def test_a_server_that_is_down_at_first_is_used_when_it_comes_up(server):
    server.kill()
    lm = CachedLm(counting_lm(delay=0.5), open_store(server.url))
    assert set(asyncio.run(answers_to(lm, ["same"] * 5))) == {"answer 1"}
    assert lm.report().total.store_faults >= 5
    server.restart()
    wait_until_stored(CachedLm(counting_lm(), lm.store), "same")


@pytest.mark.parametrize("was_connected", [True, False])
def test_a_hung_server_costs_one_wait_and_is_used_again(server, failures, was_connected, caplog):
    lm = CachedLm(counting_lm(), open_store(f"{server.url}?{IMPATIENT}"))
    other_probes = probes()
    if was_connected:
        wait_until_stored(lm, "before")
    failures.clear()
    with server.hung():
        assert {status_of(lm, number) for number in range(50)} == {"miss"}
        assert len(failures) == 1 and lm.report().total.store_faults >= 100
    assert "gave no answer in 0.5 s" in caplog.text
    wait_until_stored(lm, "after")
    wait_until(lambda: probes() <= other_probes)


def test_paused_writes_cost_one_wait_and_hits_go_on(server, failures):
    lm = CachedLm(counting_lm(), open_store(f"{server.url}?{IMPATIENT}"))
    wait_until_stored(lm, "before")
    failures.clear()
    server.admin("CLIENT", "PAUSE", 600_000, "WRITE")
    for number in range(5):
        assert lm.complete_sync(ask(str(number))).cache.reason == "store fault"
        wait_until(lambda: status_of(lm, "before", "read-only") == "hit")
    assert len(failures) < 3  # One, unless this machine is so busy that a read timed out too.
    server.admin("CLIENT", "UNPAUSE")
    wait_until_stored(lm, "after")


def test_connections_that_were_dropped_while_idle_cost_no_fault(server):
    lm = CachedLm(counting_lm(), open_store(server.url), on_error="raise")
    answers = asyncio.run(answers_to(lm, range(20)))
    server.admin("CLIENT", "KILL", "TYPE", "normal")
    assert asyncio.run(answers_to(lm, range(20))) == answers


def test_a_primary_that_becomes_a_replica_is_left_for_the_one_that_has_its_name(server, dns):
    lm = CachedLm(counting_lm(), open_store("redis://redis.test"), on_error="raise")
    with RedisServer() as old:
        dns["port"] = old.port
        asyncio.run(answers_to(lm, range(20)))
        old.admin("REPLICAOF", "127.0.0.1", server.port)
        dns["port"] = server.port
        asyncio.run(answers_to(lm, range(20, 40)))
    assert server.admin("DBSIZE") == 20


@pytest.fixture(scope="module")
def cluster(needs_redis):
    with redis_cluster(cluster_require_full_coverage="no") as nodes:
        yield nodes


@pytest.fixture
def nodes(cluster):
    for node in cluster:
        node.admin("FLUSHALL")
    return cluster


class TestCluster(StoreContract):
    @pytest.fixture
    def store(self, nodes):
        return open_store(nodes[0].url)


async def test_a_cluster_is_found_from_any_node_and_managed_as_one(nodes):
    provider = counting_lm()
    lms = [CachedLm(provider, open_store(node.url), on_error="raise") for node in nodes]
    answers = [await answers_to(lm, range(60)) for lm in lms]
    assert answers == [answers[0]] * 3 and len(provider.requests) == 60
    assert all(node.admin("DBSIZE") for node in nodes)
    assert len((await manage.prune(lms[1].store, keep_last=10)).keys) == 50
    assert len(await keys_of(lms[2].store)) == sum(node.admin("DBSIZE") for node in nodes) == 10


async def test_a_cluster_has_no_other_database(nodes):
    with pytest.raises(LmCacheError, match=r"cluster|DB index"):
        await keys_of(open_store(f"{nodes[0].url}/1"))


def test_a_hung_node_costs_one_wait_and_the_others_go_on_hitting(nodes, failures):
    lm = CachedLm(counting_lm(), open_store(f"{nodes[0].url}?socket_timeout=1"))
    for number in range(60):
        wait_until_stored(lm, number)
    lost = nodes[1].admin("DBSIZE")
    failures.clear()
    with nodes[1].hung():
        seen = Counter(status_of(lm, number) for number in range(60))
    assert seen == {"hit": 60 - lost, "miss": lost} and len(failures) == 1
    for number in range(60):
        wait_until(lambda n=number: status_of(lm, n, "read-only") == "hit")


def test_a_cluster_whose_every_node_moves_is_found_again_by_its_name(nodes, dns):
    lm = CachedLm(counting_lm(), open_store("redis://redis.test"))
    with redis_cluster(1, cluster_announce_ip="127.0.0.1") as (old,):
        dns["port"] = old.port
        wait_until_stored(lm, "before")
    dns["port"] = nodes[0].port
    for number in range(10):
        wait_until_stored(lm, number)


async def test_pieces_lie_on_any_node_and_go_with_their_entries(nodes):
    store, entries = open_store(nodes[0].url), turns(8, size=10_000)
    await put(store, entries)
    await assert_whole(store, entries)
    assert sum(bool(node.admin("KEYS", "*:piece")) for node in nodes) > 1
    await manage.clear(store)
    assert [node.admin("DBSIZE") for node in nodes] == [0, 0, 0]


async def test_an_entry_is_stored_whole_while_the_node_of_its_pieces_hangs(nodes):
    store, entries = open_store(f"{nodes[0].url}?socket_timeout=1"), turns(8, size=10_000)
    await put(store, entries[-1:])
    hung = max(nodes, key=lambda node: len(node.admin("KEYS", "*:piece")))
    slots = range(16384 * nodes.index(hung) // 3, 16384 * (nodes.index(hung) + 1) // 3)
    elsewhere = [e for e in entries[4:] if hung.admin("CLUSTER", "KEYSLOT", e.key) not in slots]
    with hung.hung():
        await put(store, elsewhere[:1])
        await assert_whole(store, [elsewhere[0]])


def test_a_slot_that_moves_to_another_node_is_followed_with_no_fault(nodes):
    lm = CachedLm(counting_lm(), open_store(nodes[0].url), on_error="raise")
    assert status_of(lm, "moved", "read-only") == "miss"
    slot = nodes[0].admin("CLUSTER", "KEYSLOT", lm.key_for(ask("moved")))
    home = slot * 3 // 16384
    move(slot, nodes[home - 1], nodes)
    try:
        assert [status_of(lm, "moved") for _ in range(2)] == ["miss", "hit"]
        assert nodes[home - 1].admin("DBSIZE") == 1
    finally:
        nodes[home - 1].admin("FLUSHALL")
        move(slot, nodes[home], nodes)


def move(empty_slot, target, nodes):
    name = target.admin("CLUSTER", "MYID")
    other = next(node for node in nodes if node is not target).admin("CLUSTER", "MYID")
    target.admin("CLUSTER", "SETSLOT", empty_slot, "IMPORTING", other)  # So that its word counts.
    for node in (target, *nodes):
        node.admin("CLUSTER", "SETSLOT", empty_slot, "NODE", name)
