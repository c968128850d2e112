# An eviction waits until every other pod is ready, which means that it has its replicas back.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: heatsink
  labels:
    app.kubernetes.io/name: heatsink
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: heatsink
      app.kubernetes.io/component: node
