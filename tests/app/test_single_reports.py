import orjson

from femtowatch import Detector
from tests.support.town import expected, town


def test_the_call_with_the_deciding_report_returns_the_alarm():
    lines = town()[0]
    alarm = expected()[0]
    at = next(at for at, line in enumerate(lines) if orjson.loads(line)["ts"] >= alarm["ts"])
    detector = Detector()
    assert not detector.process(lines[: at - 100])
    assert [detector.process(line) for line in lines[at - 100 : at + 1]] == [[]] * 100 + [[alarm]]
