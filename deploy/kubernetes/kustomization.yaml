# Two workers on Kafka. `watch/` runs without Kafka instead. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [common, worker.yaml]
replicas: [{name: femtowatch, count: 2}]
configMapGenerator:
  - name: femtowatch
    files: [femtowatch.toml]
