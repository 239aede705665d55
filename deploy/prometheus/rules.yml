# Each alert has an entry in docs/runbook.md, and a quiet and a firing test in rules_test.yml.
# `runbook` links to that entry on the Runbook dashboard. The external label `grafana` gives Grafana's address.
groups:
  - name: femtowatch-cells
    rules:
      # A restart or a rebalance must not resolve an alert. So while no worker reports an MBS shard, these two rules
      # repeat their own last result for it, for up to a day.
      - record: femtowatch:alarm_raised:held
        expr: |
          max by (partition, id, cell, kind, severity, name, area, inventory, why, impact) (
            femtowatch_alarm_raised_timestamp_seconds
          )
          or (
            femtowatch:alarm_raised:held
            unless on (partition) femtowatch_cells
            and on (partition) last_over_time(femtowatch_sources_left_behind[1d])
          )
      - record: femtowatch:incident_member:held
        expr: |
          max by (partition, incident, cell) (femtowatch_incident_member)
          or (
            femtowatch:incident_member:held
            unless on (partition) femtowatch_cells
            and on (partition) last_over_time(femtowatch_sources_left_behind[1d])
          )

      # One alert for each alarm, with that alarm's labels and severity, so that it is routed as the cell's own would be.
      # It inhibits that one, and Alertmanager sends an incident's alerts together. Warnings are left out.
      - alert: CellIncident
        expr: |
          max without (partition) (femtowatch:alarm_raised:held{severity!="warning"})
          * on (cell) group_left (incident) topk by (cell) (1, femtowatch:incident_member:held)
        labels: {scope: incident}
        annotations:
          summary: "{{ $labels.cell }} failed together with its neighbours"
          description: &description >-
            Raised {{ $value | humanizeTimestamp }}. {{ $labels.why }}
            {{- with $labels.impact }} {{ . }}{{ end }}{{ with $labels.inventory }} ({{ . }}){{ end }}
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=5'

      # The detector has already weighed the evidence, so these do not wait. The severity is the alarm's own.
      - alert: CellOutage
        expr: max without (partition) (femtowatch:alarm_raised:held{kind="outage"})
        labels: {scope: cell}
        annotations:
          summary: "{{ $labels.cell }} is off the air"
          description: *description
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=2'
      - alert: CellNotServing
        expr: max without (partition) (femtowatch:alarm_raised:held{kind="not_serving"})
        labels: {scope: cell}
        annotations:
          summary: "{{ $labels.cell }} is heard, but serves no phone"
          description: *description
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=3'
      - alert: CellDegraded
        expr: max without (partition) (femtowatch:alarm_raised:held{kind="degraded"})
        labels: {scope: cell}
        annotations:
          summary: "{{ $labels.cell }} is heard well below its usual level"
          description: *description
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=4'

  - name: femtowatch-pipeline
    rules:
      # A feed of files pauses between them. Its usual pause is learned while reports come, and kept while none do.
      - record: femtowatch:reports:flowing
        expr: sum(rate(femtowatch_messages_total{stage="fap"}[2m])) > 0
      - record: femtowatch:reports:last_flowed_seconds
        expr: |
          timestamp(femtowatch:reports:flowing)
          or femtowatch:reports:last_flowed_seconds
          or timestamp(sum(femtowatch_messages_total{stage="fap"}))
      - record: femtowatch:reports:pause_seconds
        expr: time() - femtowatch:reports:last_flowed_seconds
      # In order: a feed that has only just begun may be hourly; one that has flowed for half an hour has no pause.
      - record: femtowatch:reports:usual_pause_seconds
        expr: |
          (
            (vector(3600) unless present_over_time(femtowatch:reports:flowing[6h] offset 8m))
            or max_over_time(femtowatch:reports:pause_seconds[30m]) == 0
            or clamp_max(quantile_over_time(0.9, femtowatch:reports:pause_seconds[6h]), 3600)
          ) and femtowatch:reports:flowing
          or femtowatch:reports:usual_pause_seconds
          or vector(0)
      # A small network is quiet every night, so the pause must also be longer than those at this time yesterday.
      - alert: FeedStalled
        expr: |
          femtowatch:reports:pause_seconds >= 180 + 1.5 * femtowatch:reports:usual_pause_seconds
          and sum(rate(femtowatch_messages_total{stage="fap"}[2m])) == 0
          unless femtowatch:reports:pause_seconds
            < 180 + 1.5 * clamp_max(max_over_time(femtowatch:reports:pause_seconds[3h] offset 22h30m), 3600)
        labels: {severity: critical, scope: pipeline}
        annotations:
          summary: Reports have stopped for longer than usual, so phones can reveal no fault
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=6'
      - alert: WorkerMissing
        expr: up{job="femtowatch"} == 0 or absent(up{job="femtowatch"})
        for: 2m
        labels: {severity: critical, scope: pipeline}
        annotations:
          summary: '{{ with $labels.instance }}Worker {{ . }} does not answer{{ else }}No worker is found{{ end }}'
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=7'
      - alert: WorkerStuck
        expr: femtowatch_worker_status{status="stuck"} == 1
        for: 1m
        labels: {severity: critical, scope: pipeline}
        annotations:
          summary: "Worker {{ $labels.instance }} is stuck"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=8'
      - alert: WorkerRestarting
        expr: changes(process_start_time_seconds{job="femtowatch"}[15m]) >= 3
        labels: {severity: critical, scope: pipeline}
        annotations:
          summary: "Worker {{ $labels.instance }} keeps restarting"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=9'
      - alert: NoCellsReported
        expr: absent(femtowatch_cells)
        for: 10m
        labels: {severity: critical, scope: pipeline}
        annotations:
          summary: No worker has judged any cell for ten minutes, so no alarm can be raised
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=10'
      - alert: PartitionLeftBehind
        expr: max(femtowatch_sources_left_behind) > 0
        for: 5m
        labels: {severity: warning, scope: pipeline}
        annotations:
          summary: "Alarms are decided without {{ $value }} of the partitions"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=11'
      # More than a minute's work, at the rate at which the partition is being read.
      - alert: ConsumerLag
        expr: |
          max by (stage, partition) (
            femtowatch_consumer_lag_messages > 1000
            > 60 * rate(femtowatch_messages_total[5m])
          )
        for: 5m
        labels: {severity: warning, scope: pipeline}
        annotations:
          summary: "{{ $labels.stage }} partition {{ $labels.partition }} is {{ $value | humanize }} messages behind"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=12'
      # Only while reports come: the clock of a quiet partition stands still.
      - alert: EventTimeLag
        expr: |
          max by (partition) (
            time() - femtowatch_event_timestamp_seconds{stage="fap"}
            > 300 + 2 * scalar(femtowatch:reports:usual_pause_seconds)
            and rate(femtowatch_messages_total[2m]) > 0
          )
        for: 5m
        labels: {severity: warning, scope: pipeline}
        annotations:
          summary: "Reports on partition {{ $labels.partition }} are {{ $value | humanizeDuration }} old"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=13'
      - alert: CheckpointOverdue
        expr: max by (stage, partition) (time() - femtowatch_checkpoint_timestamp_seconds) > 600
        for: 1m
        labels: {severity: warning, scope: pipeline}
        annotations:
          summary: "{{ $labels.stage }} partition {{ $labels.partition }} has had no checkpoint for ten minutes"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=14'
      - alert: MessagesHeld
        expr: max by (stage, partition) (femtowatch_oldest_held_seconds) > 5400
        labels: {severity: warning, scope: pipeline}
        annotations:
          summary: "{{ $labels.stage }} partition {{ $labels.partition }} has held a message for over 90 minutes"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=26'
      - alert: DeadLetters
        expr: |
          sum by (stage) (rate(femtowatch_dead_letters_total[5m]))
          / (
            sum by (stage) (rate(femtowatch_dead_letters_total[5m]))
            + sum by (stage) (rate(femtowatch_messages_total[5m]))
          ) > 0.01
        for: 5m
        labels: {severity: warning, scope: pipeline}
        annotations:
          summary: "The {{ $labels.stage }} stage refuses {{ $value | humanizePercentage }} of its messages"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=15'

  # One alert for each code of a feed_problem notice. keep_firing_for carries it over a worker's restart.
  - name: femtowatch-feed
    rules:
      - alert: FeedClockWrong
        expr: max by (code, source, why) (femtowatch_feed_problems{code="clock"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} gives wrong times'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=17'
      - alert: SourceSilent
        expr: max by (code, source, why) (femtowatch_feed_problems{code="silent_source"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} has stopped reporting'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=18'
      - alert: NeighbourListsChanged
        expr: max by (code, source, why) (femtowatch_feed_problems{code="neighbour_lists"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} lists fewer or other neighbours than it did'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=19'
      - alert: LevelsChanged
        expr: max by (code, source, why) (femtowatch_feed_problems{code="levels"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} gives levels that have shifted or are no measurements'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=20'
      - alert: PhoneIdsUnusable
        expr: max by (code, source, why) (femtowatch_feed_problems{code="phone_ids"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} has ids that do not identify phones'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=21'
      - alert: CellsRenamed
        expr: max by (code, source, why) (femtowatch_feed_problems{code="renamed"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} has cells that changed their ids'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=22'
      - alert: InputRefused
        expr: max by (code, source, why) (femtowatch_feed_problems{code="refused"})
        keep_firing_for: 3m
        labels: {severity: critical, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} has many messages that cannot be used'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=16'
      - alert: CapacityReached
        expr: max by (code, source, why) (femtowatch_feed_problems{code="capacity"})
        keep_firing_for: 3m
        labels: {severity: critical, scope: feed}
        annotations:
          summary: '{{ or $labels.source "The feed" }} has reached a limit'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=23'
      - alert: CellMoved
        expr: max by (code, source, why) (femtowatch_feed_problems{code="moved"})
        keep_firing_for: 3m
        labels: {severity: warning, scope: feed}
        annotations:
          summary: '{{ $labels.source }} is among other neighbours, and is being learned again'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=24'
      - alert: SchemaRegistryUnavailable
        expr: max by (code, source, why) (femtowatch_feed_problems{code="schema_registry"})
        keep_firing_for: 3m
        labels: {severity: critical, scope: feed}
        annotations:
          summary: '{{ $labels.source }} waits for the schema registry'
          description: "{{ $labels.why }}"
          runbook: '{{ or $externalLabels.grafana "http://localhost:3000" }}/d/femtowatch-runbook?viewPanel=25'
