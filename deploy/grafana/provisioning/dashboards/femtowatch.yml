apiVersion: 1
providers:
  - name: femtowatch
    folder: femtowatch
    type: file
    options:
      path: /etc/femtowatch/dashboards
