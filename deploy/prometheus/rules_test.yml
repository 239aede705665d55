# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: each fault fires at once, and resolves when its alarm clears
    interval: 1m
    input_series:
      - {series: 'femtowatch_cells{partition="0", state="healthy"}', values: 9x9}
      - {series: 'femtowatch_sources_left_behind{partition="0"}', values: 0x9}
      - series: 'femtowatch_alarm_raised_timestamp_seconds{partition="0", id="1", cell="a", kind="outage", severity="critical", why="Missed."}'
        values: _ _ 120 120 stale
      - series: 'femtowatch_alarm_raised_timestamp_seconds{partition="0", id="2", cell="b", kind="degraded", severity="warning", why="Weak."}'
        values: _ _ 120 120 stale
      - series: 'femtowatch_alarm_raised_timestamp_seconds{partition="0", id="3", cell="c", kind="not_serving", severity="major", why="Shunned.", impact="Busy.", inventory="vendor: Acme"}'
        values: _ _ 120 120 stale
      - {series: 'femtowatch_incident_member{partition="0", incident="i", cell="a"}', values: _ _ 1 1 stale}
      - {series: 'femtowatch_incident_member{partition="0", incident="i", cell="b"}', values: _ _ 1 1 stale}
      - {series: 'femtowatch_incident_member{partition="0", incident="i", cell="c"}', values: _ _ 1 1 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: CellOutage}
      - {eval_time: 1m, alertname: CellDegraded}
      - {eval_time: 1m, alertname: CellNotServing}
      - {eval_time: 1m, alertname: CellIncident}
      - eval_time: 2m
        alertname: CellOutage
        exp_alerts: &outage
          - exp_labels: {severity: critical, scope: cell, id: "1", cell: a, kind: outage, why: Missed.}
            exp_annotations:
              summary: a is off the air
              description: Raised 1970-01-01 00:02:00 +0000 UTC. Missed.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=2"
      - eval_time: 2m
        alertname: CellDegraded
        exp_alerts:
          - exp_labels: {severity: warning, scope: cell, id: "2", cell: b, kind: degraded, why: Weak.}
            exp_annotations:
              summary: b is heard well below its usual level
              description: Raised 1970-01-01 00:02:00 +0000 UTC. Weak.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=4"
      - eval_time: 2m
        alertname: CellNotServing
        exp_alerts:
          - exp_labels: {severity: major, scope: cell, id: "3", cell: c, kind: not_serving, why: Shunned., impact: Busy., inventory: "vendor: Acme"}
            exp_annotations:
              summary: c is heard, but serves no phone
              description: "Raised 1970-01-01 00:02:00 +0000 UTC. Shunned. Busy. (vendor: Acme)"
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=3"
      - eval_time: 2m
        alertname: CellIncident
        exp_alerts:
          - &incident
            exp_labels: {severity: critical, scope: incident, incident: i, id: "1", cell: a, kind: outage, why: Missed.}
            exp_annotations:
              summary: a failed together with its neighbours
              description: Raised 1970-01-01 00:02:00 +0000 UTC. Missed.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=5"
          - exp_labels: {severity: major, scope: incident, incident: i, id: "3", cell: c, kind: not_serving, why: Shunned., impact: Busy., inventory: "vendor: Acme"}
            exp_annotations:
              summary: c failed together with its neighbours
              description: "Raised 1970-01-01 00:02:00 +0000 UTC. Shunned. Busy. (vendor: Acme)"
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=5"
      - {eval_time: 4m, alertname: CellOutage}
      - {eval_time: 4m, alertname: CellDegraded}
      - {eval_time: 4m, alertname: CellNotServing}
      - {eval_time: 4m, alertname: CellIncident}

  - name: an alert outlasts its worker, one that had cleared stays away, and two owners give one alert
    interval: 1m
    input_series:
      - {series: 'femtowatch_cells{instance="old", partition="0", state="healthy"}', values: 9x3 stale}
      - {series: 'femtowatch_sources_left_behind{instance="old", partition="0"}', values: 0x3 stale}
      - {series: 'femtowatch_cells{instance="other", partition="1", state="healthy"}', values: 9x30}
      - {series: 'femtowatch_cells{instance="new", partition="0", state="healthy"}', values: _x20 9x10}
      - series: 'femtowatch_alarm_raised_timestamp_seconds{instance="old", partition="0", id="0", cell="z", kind="outage"}'
        values: 0 0 stale
      - series: 'femtowatch_alarm_raised_timestamp_seconds{instance="old", partition="0", id="1", cell="a", kind="outage", severity="critical", why="Missed."}'
        values: _ _ 120 120 stale
      - series: 'femtowatch_alarm_raised_timestamp_seconds{instance="new", partition="0", id="1", cell="a", kind="outage", severity="critical", why="Missed."}'
        values: _x20 120 120 stale
      - series: 'femtowatch_alarm_raised_timestamp_seconds{instance="thawed", partition="0", id="1", cell="a", kind="outage", severity="critical", why="Missed."}'
        values: _x21 120 stale
      - {series: 'femtowatch_incident_member{instance="old", partition="0", incident="i", cell="a"}', values: _ _ 1 1 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: CellOutage, exp_alerts: *outage}
      - {eval_time: 19m, alertname: CellOutage, exp_alerts: *outage}
      - {eval_time: 19m, alertname: CellIncident, exp_alerts: [*incident]}
      - {eval_time: 21m, alertname: CellOutage, exp_alerts: *outage}
      - {eval_time: 22m, alertname: CellOutage}
      - {eval_time: 22m, alertname: CellIncident}

  - name: the feed has stalled only when every partition has
    interval: 1m
    input_series:
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0+60x10 600x10}
      - {series: 'femtowatch_messages_total{stage="fap", partition="1"}', values: 0x20}
      - {series: 'femtowatch_messages_total{stage="mbs", partition="0"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 13m, alertname: FeedStalled}
      - eval_time: 15m
        alertname: FeedStalled
        exp_alerts: &stalled
          - exp_labels: {severity: critical, scope: pipeline}
            exp_annotations:
              summary: Reports have stopped for longer than usual, so phones can reveal no fault
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=6"

  - name: a worker restarts, stops answering, then is not even found
    interval: 1m
    input_series:
      - {series: 'up{job="femtowatch", instance="w"}', values: 1 0 1 1 0x4 stale}
      - {series: 'femtowatch_cells{partition="0", state="healthy"}', values: 9x3 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: WorkerMissing}
      - eval_time: 6m
        alertname: WorkerMissing
        exp_alerts:
          - exp_labels: {severity: critical, scope: pipeline, job: femtowatch, instance: w}
            exp_annotations: {summary: Worker w does not answer, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=7"}
      - eval_time: 12m
        alertname: WorkerMissing
        exp_alerts:
          - exp_labels: {severity: critical, scope: pipeline, job: femtowatch}
            exp_annotations: {summary: No worker is found, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=7"}
      - {eval_time: 12m, alertname: NoCellsReported}
      - eval_time: 14m
        alertname: NoCellsReported
        exp_alerts:
          - exp_labels: {severity: critical, scope: pipeline}
            exp_annotations:
              summary: No worker has judged any cell for ten minutes, so no alarm can be raised
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=10"

  - name: a worker recovers, sticks, then restarts again and again
    interval: 1m
    input_series:
      - {series: 'femtowatch_worker_status{instance="w", status="recovering"}', values: 1x4 0x9}
      - {series: 'femtowatch_worker_status{instance="w", status="stuck"}', values: 0x4 1x9}
      - {series: 'process_start_time_seconds{job="femtowatch", instance="w"}', values: 0 1x6 2 3}
    alert_rule_test:
      - {eval_time: 4m, alertname: WorkerStuck}
      - eval_time: 6m
        alertname: WorkerStuck
        exp_alerts:
          - exp_labels: {severity: critical, scope: pipeline, instance: w, status: stuck}
            exp_annotations: {summary: Worker w is stuck, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=8"}
      - {eval_time: 6m, alertname: WorkerRestarting}
      - eval_time: 9m
        alertname: WorkerRestarting
        exp_alerts:
          - exp_labels: {severity: critical, scope: pipeline, job: femtowatch, instance: w}
            exp_annotations: {summary: Worker w keeps restarting, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=9"}

  - name: lag is judged against the partition's rate, and a quiet partition's old clock is no lag
    interval: 1m
    input_series:
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0+6000x30}
      - {series: 'femtowatch_consumer_lag_messages{stage="fap", partition="0"}', values: 2000x9 20000x20}
      - {series: 'femtowatch_event_timestamp_seconds{stage="fap", partition="0"}', values: 0+60x10 600x20}
      - {series: 'femtowatch_messages_total{stage="fap", partition="1"}', values: 0x30}
      - {series: 'femtowatch_consumer_lag_messages{stage="fap", partition="1"}', values: 3x30}
      - {series: 'femtowatch_event_timestamp_seconds{stage="fap", partition="1"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: ConsumerLag}
      - eval_time: 15m
        alertname: ConsumerLag
        exp_alerts:
          - exp_labels: {severity: warning, scope: pipeline, stage: fap, partition: "0"}
            exp_annotations: {summary: fap partition 0 is 20k messages behind, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=12"}
      - {eval_time: 15m, alertname: EventTimeLag}
      - eval_time: 22m
        alertname: EventTimeLag
        exp_alerts:
          - exp_labels: {severity: warning, scope: pipeline, partition: "0"}
            exp_annotations: {summary: Reports on partition 0 are 12m 0s old, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=13"}

  - name: checkpoints stop, a partition is left behind, and refusals go from a trickle to a tenth
    interval: 1m
    input_series:
      - {series: 'femtowatch_checkpoint_timestamp_seconds{stage="mbs", partition="0"}', values: 0+60x10 600x20}
      - {series: 'femtowatch_sources_left_behind{partition="0"}', values: 0x7 1 1 0 2x20}
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0+900x30}
      - {series: 'femtowatch_dead_letters_total{stage="fap", partition="0", reason="malformed"}', values: 0+1x10 110+100x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: CheckpointOverdue}
      - eval_time: 22m
        alertname: CheckpointOverdue
        exp_alerts:
          - exp_labels: {severity: warning, scope: pipeline, stage: mbs, partition: "0"}
            exp_annotations:
              summary: mbs partition 0 has had no checkpoint for ten minutes
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=14"
      - {eval_time: 9m, alertname: PartitionLeftBehind}
      - eval_time: 16m
        alertname: PartitionLeftBehind
        exp_alerts:
          - exp_labels: {severity: warning, scope: pipeline}
            exp_annotations:
              summary: Alarms are decided without 2 of the partitions
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=11"
      - {eval_time: 10m, alertname: DeadLetters}
      - eval_time: 20m
        alertname: DeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, scope: pipeline, stage: fap}
            exp_annotations: {summary: The fap stage refuses 10% of its messages, runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=15"}

  - name: quarter-hour files are not stalled until one is missing
    interval: 1m
    input_series:
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0 100x14 200x14 300x14 400x60}
    alert_rule_test:
      - {eval_time: 15m, alertname: FeedStalled}
      - {eval_time: 30m, alertname: FeedStalled}
      - {eval_time: 45m, alertname: FeedStalled}
      - {eval_time: 63m, alertname: FeedStalled}
      - {eval_time: 72m, alertname: FeedStalled, exp_alerts: *stalled}
      - {eval_time: 105m, alertname: FeedStalled, exp_alerts: *stalled}

  - name: hourly files are not stalled until one is missing
    interval: 1m
    input_series:
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0 100x59 200x59 300x120}
    alert_rule_test:
      - {eval_time: 60m, alertname: FeedStalled}
      - {eval_time: 120m, alertname: FeedStalled}
      - {eval_time: 185m, alertname: FeedStalled}
      - {eval_time: 215m, alertname: FeedStalled, exp_alerts: *stalled}

  - name: a pause is no stall if there was one like it at that time yesterday
    interval: 1m
    input_series:
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0+1x59 60x19 61+1x1419 1481x60}
    alert_rule_test:
      - {eval_time: 75m, alertname: FeedStalled, exp_alerts: *stalled}
      - {eval_time: 1520m, alertname: FeedStalled}
      - {eval_time: 1540m, alertname: FeedStalled, exp_alerts: *stalled}

  - name: one long stall does not make a live feed's next one usual
    interval: 1m
    input_series:
      - {series: 'femtowatch_messages_total{stage="fap", partition="0"}', values: 0+60x20 1200x59 1260+60x39 3600x10}
    alert_rule_test:
      - {eval_time: 80m, alertname: FeedStalled, exp_alerts: *stalled}
      - {eval_time: 110m, alertname: FeedStalled}
      - {eval_time: 126m, alertname: FeedStalled, exp_alerts: *stalled}

  - name: each feed problem fires at once, outlasts a restart, and resolves
    interval: 1m
    input_series:
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="clock", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="silent_source", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="neighbour_lists", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="levels", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="phone_ids", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="renamed", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="refused", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="capacity", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="moved", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
      - series: 'femtowatch_feed_problems{stage="fap", partition="0", code="schema_registry", source="s", why="Mend it."}'
        values: _ _ 1 stale _ 1 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: FeedClockWrong}
      - eval_time: 4m
        alertname: FeedClockWrong
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: clock, source: s, why: Mend it.}
            exp_annotations:
              summary: s gives wrong times
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=17"
      - {eval_time: 10m, alertname: FeedClockWrong}
      - {eval_time: 1m, alertname: SourceSilent}
      - eval_time: 4m
        alertname: SourceSilent
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: silent_source, source: s, why: Mend it.}
            exp_annotations:
              summary: s has stopped reporting
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=18"
      - {eval_time: 10m, alertname: SourceSilent}
      - {eval_time: 1m, alertname: NeighbourListsChanged}
      - eval_time: 4m
        alertname: NeighbourListsChanged
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: neighbour_lists, source: s, why: Mend it.}
            exp_annotations:
              summary: s lists fewer or other neighbours than it did
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=19"
      - {eval_time: 10m, alertname: NeighbourListsChanged}
      - {eval_time: 1m, alertname: LevelsChanged}
      - eval_time: 4m
        alertname: LevelsChanged
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: levels, source: s, why: Mend it.}
            exp_annotations:
              summary: s gives levels that have shifted or are no measurements
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=20"
      - {eval_time: 10m, alertname: LevelsChanged}
      - {eval_time: 1m, alertname: PhoneIdsUnusable}
      - eval_time: 4m
        alertname: PhoneIdsUnusable
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: phone_ids, source: s, why: Mend it.}
            exp_annotations:
              summary: s has ids that do not identify phones
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=21"
      - {eval_time: 10m, alertname: PhoneIdsUnusable}
      - {eval_time: 1m, alertname: CellsRenamed}
      - eval_time: 4m
        alertname: CellsRenamed
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: renamed, why: Mend it.}
            exp_annotations:
              summary: The feed has cells that changed their ids
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=22"
      - {eval_time: 10m, alertname: CellsRenamed}
      - {eval_time: 1m, alertname: InputRefused}
      - eval_time: 4m
        alertname: InputRefused
        exp_alerts:
          - exp_labels: {severity: critical, scope: feed, code: refused, source: s, why: Mend it.}
            exp_annotations:
              summary: s has many messages that cannot be used
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=16"
      - {eval_time: 10m, alertname: InputRefused}
      - {eval_time: 1m, alertname: CapacityReached}
      - eval_time: 4m
        alertname: CapacityReached
        exp_alerts:
          - exp_labels: {severity: critical, scope: feed, code: capacity, why: Mend it.}
            exp_annotations:
              summary: The feed has reached a limit
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=23"
      - {eval_time: 10m, alertname: CapacityReached}
      - {eval_time: 1m, alertname: CellMoved}
      - eval_time: 4m
        alertname: CellMoved
        exp_alerts:
          - exp_labels: {severity: warning, scope: feed, code: moved, source: s, why: Mend it.}
            exp_annotations:
              summary: s is among other neighbours, and is being learned again
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=24"
      - {eval_time: 10m, alertname: CellMoved}
      - {eval_time: 1m, alertname: SchemaRegistryUnavailable}
      - eval_time: 4m
        alertname: SchemaRegistryUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, scope: feed, code: schema_registry, source: s, why: Mend it.}
            exp_annotations:
              summary: s waits for the schema registry
              description: Mend it.
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=25"
      - {eval_time: 10m, alertname: SchemaRegistryUnavailable}

  - interval: 1m
    input_series:
      - {series: 'femtowatch_oldest_held_seconds{stage="mbs", partition="0"}', values: 0+60x100}
    alert_rule_test:
      - {eval_time: 80m, alertname: MessagesHeld}
      - eval_time: 95m
        alertname: MessagesHeld
        exp_alerts:
          - exp_labels: {severity: warning, scope: pipeline, stage: mbs, partition: "0"}
            exp_annotations:
              summary: mbs partition 0 has held a message for over 90 minutes
              runbook: "http://localhost:3000/d/femtowatch-runbook?viewPanel=26"
