# This service gives each pod the name at which other nodes and Go clients reach it.
apiVersion: v1
kind: Service
metadata:
  name: heatsink
  labels:
    app.kubernetes.io/name: heatsink
spec:
  clusterIP: None
  # A node becomes ready only after it has reached its peers, so their names must resolve before then.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: heatsink
    app.kubernetes.io/component: node
  ports:
    - name: grpc
      port: 7400
    - name: https
      port: 7401
---
# This service is one address for clients that take only one. It leads to the pods that are ready.
apiVersion: v1
kind: Service
metadata:
  name: heatsink-client
  labels:
    app.kubernetes.io/name: heatsink
spec:
  selector:
    app.kubernetes.io/name: heatsink
    app.kubernetes.io/component: node
  ports:
    - name: grpc
      port: 7400
    - name: https
      port: 7401
