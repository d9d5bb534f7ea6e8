"""When alerts are told, and in how many messages."""

import json
import random

import pytest

from scripts import simulate_outage
from stream_bayes.sinks.webhook.digest import Digest, Notice
from stream_bayes.sinks.webhook.formats import PagerDuty
from stream_bayes.support.events import Event


def messages(turns, *, restarts=False, until=4000):
    """Takes (second, key, whether it ends) or with a rule too. Gives (second, news) for each."""
    digest, told, turns = Digest(), [], sorted(turns, key=lambda turn: -turn[0])
    for now in range(until):
        told += [(now, news) for news in digest.due(now)]
        while turns and turns[-1][0] == now:
            _, key, ended, *rule = turns.pop()
            event = Event(
                *rule or ["high"], {"source": "web", "key": key}, key, "", ended, key_id=0
            )
            digest.add(Notice(event, {}))
            if restarts:
                stored, digest = digest.state(), Digest()
                digest.restore(stored, {})
    return told


def briefly(told):
    return [(now, news.ended, sorted(n.event.who for n in news.notices)) for now, news in told]


def test_a_lone_episode_is_told_promptly_with_its_length():
    told = messages([(10, "a", False), (700, "a", True)])
    assert briefly(told) == [(12, False, ["a"]), (702, True, ["a"])]
    assert told[1][1].notices[0].event.text.startswith("Resolved after 11 min 30 s")


@pytest.mark.parametrize("spread", [1, 10, 60, 120])
def test_an_outage_is_a_handful_of_messages(spread):
    rng, keys = random.Random(spread), list(map(str, range(40)))
    turns = [(rng.randrange(spread), key, False) for key in keys]
    turns += [(900 + rng.randrange(spread), key, True) for key in keys]
    told = briefly(messages(turns))
    assert len(told) <= 7
    for ended in (False, True):
        assert sorted(k for _, kind, some in told if kind == ended for k in some) == sorted(keys)


def test_an_outage_does_not_delay_another_rule():
    outage = [(second, str(second), False) for second in range(100)]
    told = briefly(messages([*outage, (99, "feed", False, "silent")]))
    assert [now for now, _, keys in told if "feed" in keys] == [101]


@pytest.mark.parametrize("period", [1, 5, 60, 300])
def test_a_flapping_key_is_held_back_and_ends_as_it_really_does(period):
    turns = [(period * turn, "a", turn % 2 == 1) for turn in range(30)]
    told = briefly(messages(turns, until=30 * period + 1000))
    assert [ended for _, ended, _ in told] in ([False, True], [False, True] * 2)
    assert told[-1][0] > 29 * period


@pytest.mark.parametrize("seed", range(15))
def test_any_history_is_told_in_turn_and_ends_true_also_across_restarts(seed):
    rng, turns, is_open = random.Random(seed), [], {}
    for second in sorted(rng.sample(range(rng.choice([200, 2000])), 150)):
        key = str(rng.randrange(12))
        turns.append((second, key, is_open.get(key, False)))
        is_open[key] = not is_open.get(key, False)
    told, heard, incidents = messages(turns, restarts=True), {}, set()
    assert briefly(told) == briefly(messages(turns))
    for _, ended, keys in briefly(told):
        for key in keys:
            assert heard.get(key, False) == ended
            heard[key] = not ended
    assert heard == is_open
    clearing = [(2001, key, True) for key in is_open if is_open[key]]
    for _, news in messages(turns + clearing, restarts=True):
        for body in PagerDuty("key").bodies(news):
            (incidents.add if "payload" in body else incidents.remove)(body["dedup_key"])
    assert not incidents


def test_a_replayed_outage_names_every_route_in_few_posts():
    taken = simulate_outage.replayed(simulate_outage.requests(400, 200, (100, 250)), window=300)
    assert len(taken.pop("each")) >= 80
    for name, posts in taken.items():
        assert len(posts) <= 10
        assert all(f"/route/{route}" in json.dumps(posts) for route in range(40)), name
