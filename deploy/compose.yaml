# This file runs a managed group of three servers, three coordinators and a backup:
#   export RUVIO_PASSWORD=... && docker compose --file deploy/compose.yaml up --build
# Clients on the network ruvio_default ask coordinator-1:26379 to coordinator-3:26379 for the group `main`.
# The backup is in the volume `backup`. docs/OBJECT-STORAGE.md says how to put it in a bucket instead.
# Every server and coordinator serves /metrics on port 9121 of that network.
name: ruvio

x-password: &password ${RUVIO_PASSWORD:?choose a password without spaces}
x-logins: &logins
  RUVIO_COORDINATOR_SECRET: *password
  RUVIO_COORDINATOR_AUTH: *password

x-process: &process
  image: ruvio:local
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 90s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

# The image has no HTTP client, so the health checks ask /readyz through bash.
x-healthcheck: &healthcheck
  test:
    - CMD
    - bash
    - -ec
    - |
      exec 3<>/dev/tcp/127.0.0.1/9121
      printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
      head -n 1 <&3 | grep -q ' 200 '
  interval: 5s
  timeout: 5s

x-server: &server
  <<: *process
  healthcheck: *healthcheck

x-server-settings: &server-settings
  RUVIO_REQUIREPASS: *password
  RUVIO_REPLICATION_ROLE: managed

x-coordinator: &coordinator
  <<: *process
  healthcheck: *healthcheck
  configs: [coordinator.toml]
  entrypoint:
    - sh
    - -ec
    - |
      { echo "id = $$ID"; cat /coordinator.toml; } > /data/coordinator.toml
      exec ruvio coordinator --config /data/coordinator.toml

# No service may wait for another to be healthy. A server is healthy only once the coordinators have
# given it a role, and new coordinators first wait for each other and for all servers.
services:
  server-1:
    <<: *server
    build: { context: .., dockerfile: deploy/Dockerfile }
    volumes: [server-1:/data]
    environment: { <<: *server-settings, RUVIO_ADVERTISE_HOST: server-1 }
  server-2:
    <<: *server
    volumes: [server-2:/data]
    environment: { <<: *server-settings, RUVIO_ADVERTISE_HOST: server-2 }
  server-3:
    <<: *server
    volumes: [server-3:/data]
    environment: { <<: *server-settings, RUVIO_ADVERTISE_HOST: server-3 }
  coordinator-1:
    <<: *coordinator
    volumes: [coordinator-1:/data]
    environment: { <<: *logins, ID: "1" }
  coordinator-2:
    <<: *coordinator
    volumes: [coordinator-2:/data]
    environment: { <<: *logins, ID: "2" }
  coordinator-3:
    <<: *coordinator
    volumes: [coordinator-3:/data]
    environment: { <<: *logins, ID: "3" }
  # The backup exits until the group has its first primary, and is then restarted.
  backup:
    <<: *process
    entrypoint: [wal-tools, backup, --follow, --keep, 7d]
    command: ["redis+sentinel://coordinator-1,coordinator-2,coordinator-3/main", /data/backup]
    volumes: [backup:/data]
    environment: { REDISCLI_AUTH: *password }

configs:
  coordinator.toml:
    content: |
      listen = "0.0.0.0:26379"
      metrics_address = "0.0.0.0:9121"
      data_dir = "/data/coordinator"
      peers = ["1@coordinator-1:26379", "2@coordinator-2:26379", "3@coordinator-3:26379"]

      [[groups]]
      name = "main"
      members = [{ address = "server-1:6379" }, { address = "server-2:6379" }, { address = "server-3:6379" }]

volumes:
  server-1:
  server-2:
  server-3:
  coordinator-1:
  coordinator-2:
  coordinator-3:
  backup:
