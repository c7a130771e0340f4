# Three Tenure nodes and a gateway on this machine:
#   docker compose -f deploy/compose.yaml up -d --wait
#
# From the host they are localhost:7401, localhost:7402 and localhost:7403. From a container
# on this project's network they are a:7401, b:7402 and c:7403. Any one address is enough.
# The dashboard and the HTTP API are at 127.0.0.1:7480 or web:7480, and the nodes' metrics on ports
# 9401 to 9403.
#
# A second cluster moves its nodes with TENURE_PORT_A and so on. Unless it sets its other ports too,
# their defaults turn into ranges, such as 19401-19499, from which Docker takes a free port.

name: tenure

x-container: &container
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      BASE_IMAGE: ${TENURE_BASE_IMAGE:-python:3.13-slim}
  init: true
  # A node writes only to its volume, and the gateway nowhere.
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
    <<: *container
    environment:
      <<: *settings
      TENURE_NODE: a
      TENURE_LISTEN: 0.0.0.0:7401
      TENURE_ADVERTISE: localhost:${TENURE_PORT_A:-7401}
      TENURE_METRICS_LISTEN: 0.0.0.0:9401
    ports:
      - 127.0.0.1:${TENURE_PORT_A:-7401}:7401
      - 127.0.0.1:${TENURE_PORT_METRICS_A:-${TENURE_PORT_A:+1}9401${TENURE_PORT_A:+-19499}}:9401
    volumes: ["data-a:/data"]
    labels: { tenure.node: a }
    healthcheck:
      <<: *health
      test: [CMD, tenure-server, health, --address, "127.0.0.1:7401"]

  b:
    <<: *container
    environment:
      <<: *settings
      TENURE_NODE: b
      TENURE_LISTEN: 0.0.0.0:7402
      TENURE_ADVERTISE: localhost:${TENURE_PORT_B:-7402}
      TENURE_METRICS_LISTEN: 0.0.0.0:9402
    ports:
      - 127.0.0.1:${TENURE_PORT_B:-7402}:7402
      - 127.0.0.1:${TENURE_PORT_METRICS_B:-${TENURE_PORT_B:+1}9402${TENURE_PORT_B:+-19499}}:9402
    volumes: ["data-b:/data"]
    labels: { tenure.node: b }
    healthcheck:
      <<: *health
      test: [CMD, tenure-server, health, --address, "127.0.0.1:7402"]

  c:
    <<: *container
    environment:
      <<: *settings
      TENURE_NODE: c
      TENURE_LISTEN: 0.0.0.0:7403
      TENURE_ADVERTISE: localhost:${TENURE_PORT_C:-7403}
      TENURE_METRICS_LISTEN: 0.0.0.0:9403
    ports:
      - 127.0.0.1:${TENURE_PORT_C:-7403}:7403
      - 127.0.0.1:${TENURE_PORT_METRICS_C:-${TENURE_PORT_C:+1}9403${TENURE_PORT_C:+-19499}}:9403
    volumes: ["data-c:/data"]
    labels: { tenure.node: c }
    healthcheck:
      <<: *health
      test: [CMD, tenure-server, health, --address, "127.0.0.1:7403"]

  web:
    <<: *container
    environment:
      TENURE_ADDRESS: a:7401,b:7402,c:7403
      PUBLISHED_PORT: &web-port ${TENURE_PORT_WEB:-${TENURE_PORT_A:+1}7480${TENURE_PORT_A:+-17499}}
    entrypoint: [sh, -c]
    command:
      - |
        echo "From the host, the dashboard is at http://127.0.0.1:$$PUBLISHED_PORT"
        exec tenure web --listen 0.0.0.0:7480 --allow-host web --insecure
    ports: [{ host_ip: 127.0.0.1, published: *web-port, target: 7480 }]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python3
        - -Sc
        - |
          import http.client
          gateway = http.client.HTTPConnection("127.0.0.1", 7480)
          gateway.request("GET", "/healthz")
          assert gateway.getresponse().status == 200

volumes:
  data-a:
  data-b:
  data-c:
