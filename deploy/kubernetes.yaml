# A failover group of three pods, each with a server and a coordinator. Put your own image in, then:
#   kubectl create secret generic ruvio --from-literal=password=...
#   kubectl apply --filename deploy/kubernetes.yaml
# Clients in the same namespace ask ruvio-0.ruvio:26379 to ruvio-2.ruvio:26379 for the group `main`.
apiVersion: v1
kind: Service
metadata:
  name: ruvio
spec:
  clusterIP: None
  # A replica must be reachable during its full resync, or it would never become ready.
  publishNotReadyAddresses: true
  selector: { app: ruvio }
  ports:
    - { name: server, port: 6379 }
    - { name: coordinator, port: 26379 }
    - { name: metrics, port: 9121 }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ruvio
data:
  coordinator.toml: |
    listen = "0.0.0.0:26379"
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
  podManagementPolicy: Parallel
  # A failover needs both other members, so a restarted member gets time to catch up.
  minReadySeconds: 30
  selector:
    matchLabels: { app: ruvio }
  template:
    metadata:
      labels: { app: ruvio }
    spec:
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
          command:
            - sh
            - -ec
            # The roles hold only for the first start. From then on the coordinators decide.
            - |
              role="replica --replication-primary ruvio-0.ruvio:6379"
              [ "$HOSTNAME" != ruvio-0 ] || role=primary
              exec ruvio --advertised-host "$HOSTNAME.ruvio" --replication-role $role
          env:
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
          readinessProbe:
            tcpSocket: { port: 26379 }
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
