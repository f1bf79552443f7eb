import asyncio
import sys

import pytest

import lmcache
from lmcache import CachedLm, InMemoryLmCache, LmProviderError, SamplingOptions
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, keys_of, run_python

WARM = ask(sampling=SamplingOptions(temperature=0.7))
COLD = ask(sampling=SamplingOptions(temperature=0))


def texts(results):
    return [result.value.text for result in results]


async def together(lm, request, n):
    return await asyncio.gather(*(lm.complete(request) for _ in range(n)))


async def test_30_samples_are_distinct_and_replay_in_order(store):
    inner = counting_lm(delay=0.001)
    first = texts(await CachedLm(inner, store).samples(WARM, 30))
    assert len(set(first)) == 30
    assert texts(await CachedLm(inner, store).samples(WARM, 30)) == first
    assert len(inner.requests) == 30


async def test_8_samples_after_5_pay_for_3(store):
    lm = CachedLm(counting_lm(), store)
    five, eight = await lm.samples(WARM, 5), await lm.samples(WARM, 8)
    assert texts(eight[:5]) == texts(five) and len(lm.inner.requests) == 8


async def test_sample_0_is_the_plain_call():
    lm = CachedLm(counting_lm(), InMemoryLmCache())
    assert (await lm.complete(WARM)).value == (await lm.samples(WARM, 2))[0].value


async def test_samples_run_concurrently():
    everyone = asyncio.Barrier(5)

    async def answer(request):
        await everyone.wait()
        return str(request.sample)

    lm = CachedLm(ScriptedLm(answer), InMemoryLmCache())
    assert texts(await asyncio.wait_for(lm.samples(WARM, 5), 30)) == list("01234")


async def test_when_one_sample_fails_the_others_are_kept(store):
    inner = ScriptedLm(lambda r: LmProviderError("down") if r.sample == 1 else "fine")
    with pytest.raises(LmProviderError):
        await CachedLm(inner, store).samples(WARM, 4)
    assert len(await keys_of(store)) == 3


@pytest.mark.parametrize("n", [-1, 2.0, "3", True])
async def test_a_bad_number_of_samples_is_an_error(n):
    with pytest.raises(ValueError, match=f"n is {n!r}"):
        await CachedLm(counting_lm(), InMemoryLmCache()).samples(WARM, n)


@pytest.mark.parametrize("request_", [WARM, ask()], ids=["warm", "unset"])
async def test_distinct_repeats_take_the_next_sample_and_replay(store, request_):
    inner = counting_lm(delay=0.001)
    first = texts(await together(CachedLm(inner, store, repeats="distinct"), request_, 30))
    again = texts(await together(CachedLm(inner, store, repeats="distinct"), request_, 30))
    assert len(set(first)) == len(inner.requests) == 30
    assert again == first == texts(await CachedLm(inner, store).samples(request_, 30))


@pytest.mark.parametrize("request_", [COLD, ask(sample=0), ask(sample=3)])
async def test_a_repeat_at_temperature_0_or_with_its_own_sample_is_the_same(request_):
    lm = CachedLm(counting_lm(), InMemoryLmCache(), repeats="distinct")
    assert texts([await lm.complete(request_) for _ in range(2)]) == ["answer 1"] * 2


async def test_a_failed_repeat_gives_its_number_back():
    inner = ScriptedLm(["a", LmProviderError("down"), "b", "c"])
    lm = CachedLm(inner, InMemoryLmCache(), repeats="distinct")
    for _ in range(4):
        await asyncio.gather(lm.complete(WARM), return_exceptions=True)
    assert [request.sample for request in inner.requests] == [0, 1, 1, 2]


async def test_a_repeat_that_is_not_accepted_gives_its_number_back(store):
    def lm(answers):
        return CachedLm(
            ScriptedLm(answers), store, repeats="distinct", accept=lambda r: r.text != "bad"
        )

    recording, replaying = lm(["bad", "good"]), lm([])
    assert texts([await recording.complete(WARM) for _ in range(2)]) == ["bad", "good"]
    assert (await replaying.complete(WARM)).value.text == "good"


async def test_a_scope_names_the_sample_and_the_role():
    lm = CachedLm(counting_lm(), InMemoryLmCache())
    with lmcache.scope(sample=2, role="judge"):
        inside = await lm.complete(WARM)
    assert inside.cache.key == lm.key_for(WARM.model_copy(update={"sample": 2}))
    assert (await lm.store.get(inside.cache.key)).role == "judge"
    assert list(lm.report().roles) == ["judge"]


def collapse_warnings(caplog):
    return sum("one cached answer" in record.message for record in caplog.records)


async def test_a_warm_request_that_recurs_is_warned_about_once(caplog):
    lm = CachedLm(counting_lm(), InMemoryLmCache())
    await lm.complete(WARM)
    assert collapse_warnings(caplog) == 0
    for _ in range(3):
        await lm.complete(WARM)
    assert collapse_warnings(caplog) == 1


async def test_merged_calls_with_no_temperature_are_warned_about(caplog):
    await together(CachedLm(counting_lm(delay=0.001), InMemoryLmCache()), ask(), 3)
    assert collapse_warnings(caplog) == 1


async def test_what_is_not_a_collapse_is_not_warned_about(caplog):
    lm = CachedLm(counting_lm(delay=0.001), InMemoryLmCache())
    await together(lm, COLD, 3)
    for _ in range(2):
        await lm.complete(ask())
        await lm.samples(WARM, 3)
    await lm.complete(WARM)  # A replay: the first of its kind in this process.
    assert collapse_warnings(caplog) == 0


@pytest.mark.parametrize("how", ["samples", "repeats"])
async def test_trials_in_scopes_each_have_their_own_samples(how, store):
    inner = counting_lm()

    async def trials(order):
        lm, answers = CachedLm(inner, store, repeats="distinct"), {}
        for trial in order:
            with lmcache.scope(sample=trial):
                if how == "samples":
                    answers[trial] = texts(await lm.samples(WARM, 2))
                else:
                    answers[trial] = texts([await lm.complete(WARM) for _ in range(2)])
        return answers

    first = await trials([0, 1, 2])
    assert len({text for pair in first.values() for text in pair}) == 6
    assert await trials([2, 0, 1]) == first and len(inner.requests) == 6
    plain = await CachedLm(inner, store).complete(WARM.model_copy(update={"sample": 2}))
    assert plain.value.text == first[2][0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_distinct_repeats_stay_distinct_in_a_forked_pool():
    code = """
        import multiprocessing
        inner = ScriptedLm(lambda request: os.urandom(8).hex(), delay=0.01)
        lm = CachedLm(inner, open_store("c.sqlite"), repeats="distinct")

        def one(_):
            return lm.complete_sync(ask()).value.text

        with multiprocessing.get_context("fork").Pool(4) as pool:
            print(len({*pool.map(one, range(8), 1), one(8)}))
    """
    assert run_python(code) == "9"
