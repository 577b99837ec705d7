apiVersion: apps/v1
kind: Deployment
metadata:
  name: fewfix-web
spec:
  replicas: 1
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: &labels { app.kubernetes.io/name: fewfix, app.kubernetes.io/component: web }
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
        - name: web
          image: fewfix
          args: [web]
          envFrom: [{ configMapRef: { name: fewfix } }]
          env:
            - { name: FEWFIX_HTTP_HOST, value: 0.0.0.0 }
            - { name: FEWFIX_HTTP_PORT, value: "8003" }
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } } # until the service sends no more requests
          ports:
            - { name: metrics, containerPort: 9400 }
            - { name: http, containerPort: 8003 }
          startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 10, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 5, timeoutSeconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 4Gi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: fewfix-web
spec:
  selector: { app.kubernetes.io/name: fewfix, app.kubernetes.io/component: web }
  ports:
    - { name: http, port: 8003, targetPort: http }
