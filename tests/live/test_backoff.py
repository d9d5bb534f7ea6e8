from stream_bayes.support import backoff


def test_a_long_outage_backs_off_and_logs_once_a_minute(monkeypatch, caplog):
    now, delays, link = 1000.0, [], backoff.Backoff("the server")
    monkeypatch.setattr(backoff.time, "monotonic", lambda: now)
    while now < 1600:
        delays.append(link.failed("refused"))
        now += delays[-1]
    assert delays[0] <= 0.1
    assert 5 <= min(delays[10:]) <= max(delays) <= 10
    assert 8 <= len(caplog.records) <= 10
    link.succeeded()
    assert link.failed("refused") <= 0.1
