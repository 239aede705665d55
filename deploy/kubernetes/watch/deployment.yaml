apiVersion: apps/v1
kind: Deployment
metadata: {name: femtowatch}
spec:
  replicas: 1
  template:
    spec:
      containers:
        - name: femtowatch
          args: [watch, /feed, --state, /state/watch.state]
          volumeMounts:
            - {name: feed, mountPath: /feed, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - name: feed
          persistentVolumeClaim: {claimName: femtowatch-feed, readOnly: true}
        - name: state
          persistentVolumeClaim: {claimName: femtowatch-state}
