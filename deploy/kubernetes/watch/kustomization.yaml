# `femtowatch watch` on your claim `femtowatch-feed`, with no Kafka. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../common, state.yaml]
patches: [{path: deployment.yaml}]
configMapGenerator:
  - name: femtowatch
    files: [femtowatch.toml]
