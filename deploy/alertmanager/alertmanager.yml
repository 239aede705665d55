route:
  receiver: platform
  group_by: [alertname]
  routes:
    - matchers: [scope="cell", severity="warning"] # nobody need act
      receiver: recurring
    - matchers: [scope=~"cell|incident", severity="minor"] # for working hours
      receiver: tickets
      group_by: [alertname, area, incident]
    - matchers: [scope="incident"]
      receiver: radio
      group_by: [incident]
      group_wait: 10s
      group_interval: 1m
    - matchers: [scope="cell"]
      receiver: radio
      group_by: [alertname, severity, area]
      group_wait: 20s # time for an incident to form, which then inhibits its cells' alerts
      group_interval: 1m

inhibit_rules:
  - source_matchers: [alertname="CellIncident"]
    target_matchers: [scope="cell"]
    equal: [cell]

# These send nothing until they are given a webhook, pager or mail configuration.
receivers:
  - name: radio # the pager
  - name: platform
  - name: tickets # give these two no pager
  - name: recurring
