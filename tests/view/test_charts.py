from lmcache import manage
from lmcache.view.charts import WIDTH, cost_chart, timeline
from tests.runs.records import CENT, a_call, write_record


def test_calls_that_overlap_have_lanes_of_their_own_and_each_status_a_track():
    times = [(0, 6), (2, 4), (6, 9)]
    calls = [a_call(asked=asked, answered=answered) for asked, answered in times]
    hits, misses = timeline([*calls, a_call(asked=10, answered=10, status="hit")], 10)
    assert [[bar.call.asked for bar in lane] for lane in misses.lanes] == [[0, 6], [2]]
    assert (hits.status, hits.lanes[0][0].end) == ("hit", WIDTH)


def test_a_crowded_timeline_merges_bars_and_loses_no_call():
    (track,) = timeline([a_call(number) for number in range(10_000)], 10_000)
    bars = [bar for lane in track.lanes for bar in lane]
    assert sum(bar.calls for bar in bars) == 10_000 and len(bars) <= 2_500


async def test_costs_are_charted_from_the_oldest_run_on_and_in_tokens_if_none_has_a_price():
    unpriced = (*CENT[:4], None)
    write_record([a_call(n, paid=unpriced) for n in range(4)])
    write_record([a_call(paid=unpriced, spared=unpriced)])
    chart = cost_chart((await manage.runs()).runs)
    assert ([column[1:] for column in chart.columns], chart.top) == (
        [(100, 0), (25, 25)],
        "48 tokens",
    )
    write_record([a_call()])
    assert cost_chart((await manage.runs()).runs).top == "$0.0100"
