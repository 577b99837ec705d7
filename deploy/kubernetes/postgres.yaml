# One PostgreSQL server without a replica. To use your own, omit this file and change FEWFIX_DATABASE_URL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fewfix-postgres
spec:
  serviceName: fewfix-postgres
  replicas: 1
  selector:
    matchLabels: &labels { app.kubernetes.io/name: fewfix, app.kubernetes.io/component: postgres }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch # PostgreSQL refuses a group-writable data directory
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: postgres
          image: postgres:18
          env:
            - { name: POSTGRES_USER, value: fewfix }
            - name: POSTGRES_PASSWORD
              valueFrom: { secretKeyRef: { name: fewfix, key: fewfix_database_password } }
          ports:
            - { name: postgres, containerPort: 5432 }
          readinessProbe: { exec: { command: [pg_isready, --host=127.0.0.1, --username=fewfix] }, periodSeconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: fewfix-postgres
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: fewfix, app.kubernetes.io/component: postgres }
  ports:
    - { name: postgres, port: 5432, targetPort: postgres }
