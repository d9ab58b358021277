# This file runs a primary, two replicas and three coordinators:
#   export RUVIO_PASSWORD=... && docker compose --file deploy/compose.yaml up --build
# Clients on the network ruvio_default ask coordinator-1:26379 to coordinator-3:26379 for the group `main`.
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

x-coordinator: &coordinator
  <<: *process
  configs: [coordinator.toml]
  entrypoint:
    - sh
    - -ec
    - |
      { echo "id = $$ID"; cat /coordinator.toml; } > /data/coordinator.toml
      exec ruvio coordinator --config /data/coordinator.toml

# The roles hold only for the first start. From then on the coordinators decide.
services:
  server-1:
    <<: *process
    build: { context: .., dockerfile: deploy/Dockerfile }
    volumes: [server-1:/data]
    environment:
      RUVIO_REQUIREPASS: *password
      RUVIO_ADVERTISE_HOST: server-1
      RUVIO_REPLICATION_ROLE: primary
  server-2:
    <<: *process
    volumes: [server-2:/data]
    environment:
      RUVIO_REQUIREPASS: *password
      RUVIO_ADVERTISE_HOST: server-2
      RUVIO_REPLICATION_ROLE: replica
      RUVIO_REPLICATION_PRIMARY: server-1:6379
  server-3:
    <<: *process
    volumes: [server-3:/data]
    environment:
      RUVIO_REQUIREPASS: *password
      RUVIO_ADVERTISE_HOST: server-3
      RUVIO_REPLICATION_ROLE: replica
      RUVIO_REPLICATION_PRIMARY: server-1:6379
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

configs:
  coordinator.toml:
    content: |
      listen = "0.0.0.0:26379"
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
