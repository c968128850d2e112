apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: heatsink
  labels:
    app.kubernetes.io/name: heatsink
spec:
  serviceName: heatsink
  replicas: 3
  # No node is ready without a majority, so the pods must start together. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: heatsink
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: heatsink
        app.kubernetes.io/component: node
    spec:
      automountServiceAccountToken: false
      # Otherwise Kubernetes sets variables that begin with HEATSINK_, as kvd's own do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        # Two nodes on one machine would fail together.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: heatsink
                  app.kubernetes.io/component: node
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: heatsink
              app.kubernetes.io/component: node
      containers:
        - name: kvd
          image: heatsink
          args:
            - --data-dir=/data/heatsink
            - --listen=:7400
            - --http=:7401
            - --advertise=$(POD).heatsink.$(NAMESPACE).svc:7400
            # These three found the cluster. Further pods join through them, so the list stays as it is.
            - --join=heatsink-0.heatsink.$(NAMESPACE).svc:7400,heatsink-1.heatsink.$(NAMESPACE).svc:7400,heatsink-2.heatsink.$(NAMESPACE).svc:7400
            - --zone=$(ZONE)
            - --memory=1GiB
            - --tls-ca=/certs/ca.crt
            - --tls-cert=/certs/node-$(POD).heatsink.$(NAMESPACE).svc.crt
            - --tls-key=/certs/node-$(POD).heatsink.$(NAMESPACE).svc.key
            - --log-format=json
          env:
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # This is empty unless your cluster copies the machine's zone label to its pods.
            - name: ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['topology.kubernetes.io/zone']
          ports:
            - name: grpc
              containerPort: 7400
            - name: https
              containerPort: 7401
          # A node opens its data before it answers, which may take long after a crash.
          startupProbe:
            httpGet:
              scheme: HTTPS
              port: https
              path: /healthz
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          # This does not depend on the other nodes, so their outage restarts nothing.
          livenessProbe:
            httpGet:
              scheme: HTTPS
              port: https
              path: /healthz
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Updates and evictions wait for this, and it waits until the node has its replicas and they have caught up.
          readinessProbe:
            httpGet:
              scheme: HTTPS
              port: https
              path: /readyz?rollout
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            # The limit leaves room beyond --memory for the page cache. A limit on CPU would add latency.
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: certs
              mountPath: /certs
              readOnly: true
      volumes:
        - name: certs
          secret:
            secretName: heatsink-nodes
            defaultMode: 0440
  # Deleting the StatefulSet, or scaling it down, keeps these volumes.
  volumeClaimTemplates:
    - metadata:
        name: data
        labels:
          app.kubernetes.io/name: heatsink
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
