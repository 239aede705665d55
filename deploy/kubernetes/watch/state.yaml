apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: femtowatch-state}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
