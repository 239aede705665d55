#!/bin/sh
# Prints what the Prometheus operator needs to scrape femtowatch and to evaluate the shipped alerts.
set -eu

cat <<'YAML'
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: femtowatch}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: femtowatch}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      # The rules and dashboards know the pods by this job name.
      relabelings: [{targetLabel: job, replacement: femtowatch}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: femtowatch}
spec:
YAML
sed 's/^./  &/' "$(dirname "$0")/../prometheus/rules.yml"
