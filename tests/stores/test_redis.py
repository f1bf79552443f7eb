"""What is particular to the Redis store on one server. The contract suite runs on it too."""

import asyncio
import logging
import random
import shutil
import struct
import subprocess
import sys
import traceback
import zlib
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from lmcache import CachedLm, LmCacheEntry, LmCacheError, RedisLmCache, manage, open_store
from lmcache.cache.backend import backend_of
from lmcache.support import jsontext
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, entry_for, keys_of
from tests.redis_server import RedisServer
from tests.reliability.helpers import answers_to

PASSWORD = "hunter2/@:#?% é"


@pytest.fixture
def server(needs_redis):
    with RedisServer() as server:
        yield server


def name_of(url, key):
    return f"{url.partition('prefix=')[2]}{{{key}}}"


async def test_1000_concurrent_callers_need_few_connections(server):
    server.admin("CONFIG", "SET", "maxclients", 25)
    lm = CachedLm(counting_lm(delay=0.05), open_store(server.url), on_error="raise")
    answers = await answers_to(lm, range(1000))
    assert await answers_to(lm, range(1000)) == answers
    assert len(set(answers)) == len(lm.inner.requests) == server.admin("DBSIZE") == 1000


async def test_calls_in_flight_share_round_trips_and_not_faults(server):
    store, entries = open_store(server.url), [entry_for(ask(str(n))) for n in range(200)]
    await store.get(entries[0].key)
    server.admin("SET", f"lmcache:{{{entries[7].key}}}", value_by_the_spec(entries[7], layout=3))
    server.admin("CONFIG", "RESETSTAT")
    with server.hung():  # So that they all wait together.
        writes = [backend_of(store).write(each.key, each, replace=False) for each in entries]
    assert [n for n, write in enumerate(writes) if write.exception()] == [7]
    assert server.admin("INFO", "stats")["total_reads_processed"] < 50
    found = await asyncio.gather(*(store.get(each.key) for each in entries))
    assert [n for n, entry in enumerate(found) if not entry] == [7]


async def test_it_lists_evicts_and_deletes_only_its_own_keys(server):
    key = entry_for(ask()).key
    foreign = ["session:1", "a*:notes", "a*:{short}", f"a*:{{{key}}}:more", f"ab:{{{key}}}", key]
    for name in foreign:
        server.admin("SET", name, "theirs")
    store = RedisLmCache(server.url, prefix="a*:", max_bytes=5000)
    await answers_to(CachedLm(counting_lm(), store, on_error="raise"), range(60))
    assert 0 < len(await keys_of(store)) == server.admin("DBSIZE") - len(foreign) < 60
    await manage.prune(store, keep_last=1)
    await manage.clear(store)
    assert sorted(server.admin("KEYS", "*")) == sorted(name.encode() for name in foreign)


async def test_prefixes_and_databases_are_apart(server):
    provider = counting_lm()
    for place in ("/0", "/1", "/0?prefix=other:", "/0?prefix=lmcache:"):
        await CachedLm(provider, open_store(server.url + place)).complete(ask())
    assert len(provider.requests) == 3


async def test_the_server_expires_an_entry_at_the_end_of_its_own_life(redis_server, redis_url):
    store, hour = open_store(redis_url), timedelta(hours=1)
    old = entry_for(ask("old"), ttl=3 * hour, created_at=datetime.now(UTC) - 2 * hour)
    kept = entry_for(ask("kept"))
    await store.put(kept.key, kept.model_copy(update={"ttl": hour}))
    for entry in (old, kept):
        await store.put(entry.key, entry)
    assert 3000 < redis_server.admin("TTL", name_of(redis_url, old.key)) <= 3600
    assert redis_server.admin("TTL", name_of(redis_url, kept.key)) == -1


def value_by_the_spec(entry, layout=1, level=6):
    document = jsontext.load(entry.to_bytes())
    request = zlib.compress(jsontext.dump(document.pop("request")), level)
    answer = zlib.compress(jsontext.dump(document), level)
    header = struct.pack(">4sBBd", b"LMce", layout, 255 - layout, entry.created_at.timestamp())
    header += b"".join(
        struct.pack(">II", len(each), zlib.crc32(each)) for each in (answer, request)
    )
    return header + struct.pack(">I", zlib.crc32(header)) + answer + request


async def test_the_value_is_the_one_that_the_spec_describes(redis_server, redis_url):
    store, entry = open_store(redis_url), entry_for(ask("again and " * 1000))
    await store.put(entry.key, entry)
    value = redis_server.admin("GET", name_of(redis_url, entry.key))
    assert value in [value_by_the_spec(entry, level=level) for level in range(1, 10)]
    assert len(value) < 1000
    assert await store.read(entry.key) == LmCacheEntry.from_bytes(entry.to_bytes())


def test_opening_imports_redis_so_that_no_call_waits_for_that(needs_redis):
    code = "import sys, lmcache; lmcache.open_store('redis://127.0.0.1:1'); sys.modules['redis']"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("policy", ["read-write", "refresh"])
async def test_a_value_of_a_newer_layout_is_a_miss_and_is_left(redis_server, redis_url, policy):
    entry = entry_for(ask())
    name, newer = name_of(redis_url, entry.key), value_by_the_spec(entry, layout=3)
    redis_server.admin("SET", name, newer)
    lm = CachedLm(counting_lm(), open_store(redis_url), policy, on_error="raise")
    assert (await lm.complete(ask())).value.text == "answer 1"
    assert redis_server.admin("GET", name) == newer


@pytest.mark.parametrize("suffix", ["", ":claim"])
@pytest.mark.parametrize("command", ["RPUSH", "SET"])
async def test_a_stray_value_under_one_of_its_names_heals(redis_server, redis_url, command, suffix):
    lm = CachedLm(counting_lm(), open_store(redis_url), on_error="raise")
    redis_server.admin(command, name_of(redis_url, lm.key_for(ask())) + suffix, "stray")
    assert [(await lm.complete(ask())).cache.status for _ in range(2)] == ["miss", "hit"]


async def test_a_hit_fetches_a_long_answer_but_not_a_long_request(server):
    noise = random.Random(0).randbytes(10**6).hex()
    lm = CachedLm(ScriptedLm([noise[:100_000]]), open_store(server.url), on_error="raise")
    await lm.complete(ask(noise))
    server.admin("CONFIG", "RESETSTAT")
    assert (await lm.complete(ask(noise))).value.text == noise[:100_000]
    assert server.admin("INFO", "stats")["total_net_output_bytes"] < 100_000


async def test_the_rights_that_the_manual_lists_are_enough(server):
    rights = "~lmcache:* +@read +@write +eval +info +select"
    server.admin("ACL", "SETUSER", "app", "on", ">secret", *rights.split())
    server.admin("ACL", "SETUSER", "replay", "on", ">secret", "~lmcache:*", "+getrange")
    app, replay = (server.url.replace("//", f"//{user}:secret@") for user in ("app", "replay"))
    answers = await answers_to(CachedLm(counting_lm(), open_store(app), on_error="raise"), "ab")
    assert (
        await answers_to(CachedLm(ScriptedLm([]), open_store(replay)), "ab", "cache-only")
        == answers
    )
    await manage.copy(open_store(app), open_store(f"{app}/1"))
    assert len((await manage.clear(open_store(f"{app}/1"))).keys) == 2


@pytest.mark.parametrize("form", ["redis://:{}@127.0.0.1:{}", "redis://127.0.0.1:{1}?password={0}"])
async def test_a_password_is_used_and_never_shown(needs_redis, form, caplog):
    caplog.set_level(logging.DEBUG)
    with RedisServer(password=PASSWORD) as server:
        right, wrong = (
            open_store(form.format(quote(each, safe=""), server.port))
            for each in (PASSWORD, f"{PASSWORD}!")
        )
        assert (await CachedLm(counting_lm(), right).complete(ask())).cache.reason is None
        shown = [repr(right), str(await manage.stats(right))]
        assert (await CachedLm(counting_lm(), wrong).complete(ask())).cache.reason == "store fault"
        with pytest.raises(LmCacheError, match="refused the user name or password") as refused:
            await keys_of(wrong)
    with pytest.raises(LmCacheError, match=f"127.0.0.1:{server.port}") as down:
        await keys_of(right)
    shown += [
        caplog.text,
        *traceback.format_exception(refused.value),
        *traceback.format_exception(down.value),
    ]
    assert "hunter2" not in "".join(shown)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2/x@127.0.0.1", "percent-encoded"),
        ("redis://:hunter2#x@127.0.0.1", "percent-encoded"),
        ("redis://user:hunter2", "cannot be read"),
        ("redis://127.0.0.1/hunter2", "database is not a number"),
        ("redis://127.0.0.1?pasword=hunter2", "unknown option"),
        ("redis://:hunter2@127.0.0.1?ssl_ca_certs=ca.pem", "with rediss://"),
        ("redis://:hunter2@127.0.0.1?socket_timeout=0", "socket_timeout must be seconds"),
        ("redis://:hunter2@127.0.0.1?prefix={a}", "without braces"),
        ("rediss://:hunter2@127.0.0.1?ssl_cert_reqs=maybe", "must be required or none"),
        (":hunter2@127.0.0.1", "not a Redis URL|cannot be read"),
    ],
)
def test_a_bad_url_is_an_error_that_names_the_cause_and_not_the_password(url, message):
    with pytest.raises(ValueError, match=message) as error:
        RedisLmCache(url)
    assert "hunter2" not in "".join(traceback.format_exception(error.value))


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl to make a certificate")
def test_tls_checks_the_servers_certificate_and_can_show_its_own(needs_redis, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
        f" -addext subjectAltName=IP:127.0.0.1 -keyout {key.name} -out {certificate.name}"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    files = {"tls_key_file": key, "tls_cert_file": certificate, "tls_ca_cert_file": certificate}
    with RedisServer(tls_port="{port}", **files) as server:
        url = f"rediss://127.0.0.1:{server.ports['tls_port']}?ssl_certfile={certificate}&ssl_keyfile={key}"
        lm = CachedLm(counting_lm(), open_store(f"{url}&ssl_ca_certs={certificate}"))
        assert [lm.complete_sync(ask()).cache.status for _ in range(2)] == ["miss", "hit"]
        with pytest.raises(LmCacheError, match="certificate verify failed"):
            asyncio.run(keys_of(open_store(url)))
        assert len(asyncio.run(keys_of(open_store(f"{url}&ssl_cert_reqs=none")))) == 1
