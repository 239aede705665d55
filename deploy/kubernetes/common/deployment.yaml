apiVersion: apps/v1
kind: Deployment
metadata: {name: femtowatch}
spec:
  # Workers of two versions may not run together, and nothing is lost while none runs.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: femtowatch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: femtowatch}
    spec:
      # A Service named femtowatch-metrics would set FEMTOWATCH_METRICS_PORT to a URL, and the program would exit.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60 # for the last checkpoint
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: femtowatch}
      containers:
        - name: femtowatch
          image: femtowatch
          args: [worker]
          env:
            - {name: FEMTOWATCH_CONFIG, value: /config/femtowatch.toml}
          ports: [{name: http, containerPort: 9610}]
          # For 10,000 cells in one pod: see Sizing in docs/performance.md. A backlog takes a whole core.
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # /health also fails while Kafka is away, when a restart would not help. So it gets ten minutes.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 20
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: femtowatch}
        - name: secrets
          secret: {secretName: femtowatch, optional: true, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {}
