# This job founds the cluster. It fails, and is tried again, until the first three pods are up. If any
# of them has a cluster already, it changes nothing.
apiVersion: batch/v1
kind: Job
metadata:
  name: heatsink-init
  labels:
    app.kubernetes.io/name: heatsink
spec:
  backoffLimit: 20
  template:
    metadata:
      labels:
        app.kubernetes.io/name: heatsink
        app.kubernetes.io/component: init
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: init
          image: heatsink
          command: [kvctl]
          args:
            - init
            - --if-needed
            - --endpoints=heatsink-0.heatsink.$(NAMESPACE).svc:7400
            - --timeout=30s
            - --tls-ca=/certs/ca.crt
            - --tls-cert=/certs/admin.crt
            - --tls-key=/certs/admin.key
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: certs
              mountPath: /certs
              readOnly: true
      volumes:
        - name: certs
          secret:
            secretName: heatsink-admin
            defaultMode: 0440
