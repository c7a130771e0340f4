# Three Tenure nodes on this machine:
#   docker compose -f deploy/compose.yaml up -d --wait
#
# From the host they are localhost:7401, localhost:7402 and localhost:7403. From a container
# on this project's network they are a:7401, b:7402 and c:7403. Any one address is enough.

name: tenure

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      BASE_IMAGE: ${TENURE_BASE_IMAGE:-python:3.13-slim}
  init: true
  # A node writes only to its volume.
  read_only: true
  restart: unless-stopped

x-settings: &settings
  TENURE_PEERS: a=a:7401,b=b:7402,c=c:7403
  # Traffic is neither encrypted nor authenticated, so the ports are published on loopback only.
  TENURE_INSECURE: "true"
  # Set it during an upgrade to keep the way back. Empty means no hold.
  TENURE_HOLD_RULES: ${TENURE_HOLD_RULES:-}

x-health: &health
  # Seldom, since each check starts a Python process.
  interval: 15s
  timeout: 10s
  start_period: 60s

services:
  a:
    <<: *node
    environment:
      <<: *settings
      TENURE_NODE: a
      TENURE_LISTEN: 0.0.0.0:7401
      TENURE_ADVERTISE: localhost:${TENURE_PORT_A:-7401}
    ports: ["127.0.0.1:${TENURE_PORT_A:-7401}:7401"]
    volumes: ["data-a:/data"]
    labels: { tenure.node: a }
    healthcheck:
      <<: *health
      test: [CMD, tenure-server, health, --address, "127.0.0.1:7401"]

  b:
    <<: *node
    environment:
      <<: *settings
      TENURE_NODE: b
      TENURE_LISTEN: 0.0.0.0:7402
      TENURE_ADVERTISE: localhost:${TENURE_PORT_B:-7402}
    ports: ["127.0.0.1:${TENURE_PORT_B:-7402}:7402"]
    volumes: ["data-b:/data"]
    labels: { tenure.node: b }
    healthcheck:
      <<: *health
      test: [CMD, tenure-server, health, --address, "127.0.0.1:7402"]

  c:
    <<: *node
    environment:
      <<: *settings
      TENURE_NODE: c
      TENURE_LISTEN: 0.0.0.0:7403
      TENURE_ADVERTISE: localhost:${TENURE_PORT_C:-7403}
    ports: ["127.0.0.1:${TENURE_PORT_C:-7403}:7403"]
    volumes: ["data-c:/data"]
    labels: { tenure.node: c }
    healthcheck:
      <<: *health
      test: [CMD, tenure-server, health, --address, "127.0.0.1:7403"]

volumes:
  data-a:
  data-b:
  data-c:
