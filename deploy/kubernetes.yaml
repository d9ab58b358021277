# A managed group of three pods, each with a server and a coordinator. Put your own image and bucket in, then:
#   kubectl create secret generic ruvio --from-literal=password=...
#   wal-tools keygen backup.key    (keep a copy outside the cluster)
#   kubectl create secret generic ruvio-backup-key --from-file=backup.key
#   kubectl create secret generic ruvio-backup --from-literal=AWS_REGION=... \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply --filename deploy/kubernetes.yaml
# Clients in the same namespace ask ruvio-0.ruvio:26379 to ruvio-2.ruvio:26379 for the group `main`.
# Have Prometheus scrape two ports of each pod: 9121 for the server, and 9122 for the coordinator.
apiVersion: v1
kind: Service
metadata:
  name: ruvio
spec:
  clusterIP: None
  # A server becomes ready only after the coordinators have reached it and given it a role.
  publishNotReadyAddresses: true
  selector: { app: ruvio }
  ports:
    - { name: server, port: 6379 }
    - { name: coordinator, port: 26379 }
    - { name: metrics, port: 9121 }
    - { name: coordinator-metrics, port: 9122 }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ruvio
data:
  coordinator.toml: |
    listen = "0.0.0.0:26379"
    metrics_address = "0.0.0.0:9122"
    data_dir = "/data/coordinator"
    peers = ["1@ruvio-0.ruvio:26379", "2@ruvio-1.ruvio:26379", "3@ruvio-2.ruvio:26379"]

    [[groups]]
    name = "main"
    members = [{ address = "ruvio-0.ruvio:6379" }, { address = "ruvio-1.ruvio:6379" }, { address = "ruvio-2.ruvio:6379" }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ruvio
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: ruvio }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ruvio
spec:
  serviceName: ruvio
  replicas: 3
  # At the first start no pod becomes ready until all three run.
  podManagementPolicy: Parallel
  # A restarted member is ready before it has caught up, so it gets time to rejoin the in-sync set.
  minReadySeconds: 30
  selector:
    matchLabels: { app: ruvio }
  template:
    metadata:
      labels: { app: ruvio }
    spec:
      # A primary hands its role over before it stops, and then finishes its running commands.
      terminationGracePeriodSeconds: 90
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        # Without this policy, each start would make the data files accessible to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: ruvio }
      containers:
        - name: server
          image: ruvio:local
          args: [--replication-role, managed, --advertised-host, $(POD_NAME).ruvio]
          ports:
            - { name: server, containerPort: 6379 }
            - { name: metrics, containerPort: 9121 }
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: RUVIO_REQUIREPASS
              valueFrom: { secretKeyRef: { name: ruvio, key: password } }
            - { name: RUVIO_MAXMEMORY, value: 2500MiB }
            - { name: RUVIO_MAXMEMORY_CLIENTS, value: 512MiB }
            - { name: RUVIO_MAX_REQUEST_BYTES, value: 128MiB }
            - { name: RUVIO_MAX_REPLY_BYTES, value: 128MiB }
            - { name: RUVIO_LOG_FORMAT, value: json }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          livenessProbe:
            httpGet: { path: /healthz, port: 9121 }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: 9121 }
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
        - name: coordinator
          image: ruvio:local
          command:
            - sh
            - -ec
            - |
              { echo "id = `expr ${HOSTNAME##*-} + 1`"; cat /etc/ruvio/coordinator.toml; } > /data/coordinator.toml
              exec ruvio coordinator --config /data/coordinator.toml
          env:
            - name: RUVIO_COORDINATOR_SECRET
              valueFrom: { secretKeyRef: { name: ruvio, key: password } }
            - name: RUVIO_COORDINATOR_AUTH
              valueFrom: { secretKeyRef: { name: ruvio, key: password } }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          ports:
            - { name: coordinator, containerPort: 26379 }
            - { name: coord-metrics, containerPort: 9122 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9122 }
            timeoutSeconds: 5
          # This is not /readyz, which fails without a leader. The pod's server keeps serving then.
          readinessProbe:
            httpGet: { path: /healthz, port: 9122 }
            timeoutSeconds: 5
          # The pod's server may need this coordinator for its switchover, so the coordinator stops later.
          lifecycle:
            preStop:
              exec: { command: [sleep, "10"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: settings, mountPath: /etc/ruvio }
      volumes:
        - name: settings
          configMap: { name: ruvio }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # The volume needs three times RUVIO_MAXMEMORY, plus 512 MiB for each shard. The rest is for
          # history, and for a replica's full resync beside its old files.
          requests: { storage: 30Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ruvio-backup
spec:
  # A backup has one writer at a time.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: ruvio-backup }
  template:
    metadata:
      labels: { app: ruvio-backup }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: backup
          image: ruvio:local
          command: [wal-tools, backup, --follow, --keep, 7d, --key-file, /etc/ruvio/backup.key]
          args: ["redis+sentinel://ruvio-0.ruvio,ruvio-1.ruvio,ruvio-2.ruvio/main", "s3://your-bucket/ruvio"]
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: ruvio, key: password } }
          envFrom:
            - secretRef: { name: ruvio-backup }
          resources:
            requests: { cpu: 200m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: key, mountPath: /etc/ruvio }
            - { name: scratch, mountPath: /var/tmp }
      volumes:
        - name: key
          secret: { secretName: ruvio-backup-key, defaultMode: 0440 }
        - name: scratch
          emptyDir: {}
