global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # The rules and dashboards know the workers by this job name.
  - job_name: femtowatch
    dns_sd_configs:
      - names: [worker] # Compose gives an address for each replica
        type: A
        port: 9610
        refresh_interval: 5s
