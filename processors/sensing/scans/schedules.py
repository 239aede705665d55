"""When each sensor is due, and what it means for its own cell if it is late.

A cell that fails is likely to stop sensing too, but so does one whose management link is down. The
log-likelihood ratio of a stop is

    hint = ln(co_failure_probability / p)

where p is the chance that a healthy sensor misses a message: the highest of its own record, the
record of all sensors, and the share of the others that have just stopped too. A stop counts as a
healthy one if it was brief, or if the cell was heard during it. The hint says nothing of the
sensor's neighbours, and is capped so that it never raises an alarm alone.
"""

import heapq
import math

import msgspec

from femtowatch.processors.sensing.parameters import ScheduleParameters
from femtowatch.processors.state.protocol import State, decoded, encoded


class Schedule(msgspec.Struct, array_like=True, gc=False):
    ts: float  # of its last message
    period_s: float = 0.0  # 0 until its second
    messages: int = 1
    stops: int = 0  # while its cell was healthy
    is_counted: bool = False  # the present stop is among those


class _Pool(msgspec.Struct, array_like=True):
    sensors: dict[str, Schedule] = {}
    late: dict[str, None] = {}  # those that have just stopped, in order
    messages: float = 0.0
    stops: float = 0.0


class Schedules:
    def __init__(self, params: ScheduleParameters) -> None:
        self._params = params
        self._adopt(_Pool())

    def add(self, sensor: str, ts: float) -> str | None:
        """Gives the reason if the message is no newer than the last."""
        params = self._params
        pool = self._pool
        schedule = self.sensors.get(sensor)
        if schedule is None:
            self.sensors[sensor] = Schedule(ts)
            return None
        if ts <= schedule.ts:
            return "repeated" if ts == schedule.ts else "late"
        if sensor in self.late:
            self._count(schedule)
            del self.late[sensor]
        gap_s = min(ts - schedule.ts, params.stopped_periods * schedule.period_s or math.inf)
        schedule.period_s += (gap_s - schedule.period_s) / min(schedule.messages, params.period_memory_messages)
        schedule.ts = ts
        schedule.messages = schedule.messages + 1
        schedule.is_counted = False
        pool.messages += 1
        if pool.messages > params.memory_messages:
            pool.messages = pool.messages / 2
            pool.stops = pool.stops / 2
        heapq.heappush(self._due, (self._late_at(schedule), sensor))
        return None

    def advance(self, now: float) -> None:
        """Bring `late` up to date."""
        while self._due and self._due[0][0] < now:
            late_at, sensor = heapq.heappop(self._due)
            if (schedule := self.sensors.get(sensor)) and self._late_at(schedule) == late_at:
                self.late[sensor] = None
        for sensor in [sensor for sensor in self.late if self.has_stopped(sensor, now)]:
            del self.late[sensor]

    def has_stopped(self, sensor: str, now: float) -> bool:
        schedule = self.sensors[sensor]
        return now - schedule.ts > self._params.stopped_periods * schedule.period_s

    def heard(self, cell: str, ts: float) -> None:
        """The cell was on the air at `ts`."""
        if (schedule := self.sensors.get(cell)) and schedule.period_s and ts > self._late_at(schedule):
            self._count(schedule)

    def hint_nats(self, sensor: str, now: float) -> float:
        """0 unless it has just stopped, and long enough ago to show whether the others go on."""
        params = self._params
        pool = self._pool
        if sensor not in self.late or (schedule := self.sensors[sensor]).is_counted:
            return 0.0
        if now - schedule.ts < params.sure_periods * schedule.period_s or schedule.messages < params.known_messages:
            return 0.0
        together = (len(self.late) - 1 - params.coincidences) / len(self.sensors)
        chance = max(schedule.stops / schedule.messages, (pool.stops + 0.5) / (pool.messages + 1), together)
        return max(math.log(params.co_failure_probability / chance), 0.0)

    def remove(self, sensor: str) -> None:
        del self.sensors[sensor]
        self.late.pop(sensor, None)

    def shift_times(self, by_s: float) -> None:
        for schedule in self.sensors.values():
            schedule.ts += by_s
        self._adopt(self._pool)

    def snapshot(self) -> State:
        return {"pool": encoded(self._pool)}

    def restore(self, state: State) -> None:
        self._adopt(decoded(state["pool"], _Pool) if state else _Pool())

    def _adopt(self, pool: _Pool) -> None:
        self._pool = pool
        self.sensors = pool.sensors
        self.late = pool.late
        self._due = sorted((self._late_at(each), sensor) for sensor, each in pool.sensors.items() if each.period_s)

    def _late_at(self, schedule: Schedule) -> float:
        return schedule.ts + self._params.late_periods * schedule.period_s

    def _count(self, schedule: Schedule) -> None:
        if not schedule.is_counted:
            schedule.is_counted = True
            schedule.stops = schedule.stops + 1
            self._pool.stops += 1
