# Only the namespace `monitoring` may read the port, which names cells and their places. Nothing may go out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: femtowatch}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: femtowatch}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: http}]
