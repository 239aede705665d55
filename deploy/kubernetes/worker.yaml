apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: femtowatch}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: femtowatch}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # or a broker's absence would block every drain
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: femtowatch-kafka}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: femtowatch}
  policyTypes: [Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        # Kafka's usual ports. Add that of a token endpoint or a schema registry.
        - {port: 9092, endPort: 9098, protocol: TCP}
