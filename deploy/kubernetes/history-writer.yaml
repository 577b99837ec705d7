apiVersion: apps/v1
kind: Deployment
metadata:
  name: fewfix-history-writer
spec:
  replicas: 1 # a second would only compete for the same events
  strategy:
    type: Recreate
  selector:
    matchLabels: &labels { app.kubernetes.io/name: fewfix, app.kubernetes.io/component: history-writer }
  template:
    metadata:
      labels: *labels
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9400" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables would start with FEWFIX_
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: history-writer
          image: fewfix
          args: [history-writer]
          envFrom: [{ configMapRef: { name: fewfix } }]
          ports:
            - { name: metrics, containerPort: 9400 }
          startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 10, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 5, timeoutSeconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /etc/fewfix, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: secrets, secret: { secretName: fewfix } }
        - { name: tmp, emptyDir: { sizeLimit: 256Mi } }
