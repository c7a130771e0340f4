# Adds TLS and tokens to the three nodes, and HTTPS to the gateway:
#   ./run tenure-server init-security deploy/secrets
#   TENURE_SECRETS_GID=$(id -g) docker compose -f deploy/compose.yaml -f deploy/compose.secure.yaml up -d --wait

x-secure: &secure
  # The group that owns the files, so that the image's own user may read the keys.
  group_add: &owners ["${TENURE_SECRETS_GID:?set it to the output of id -g}"]
  environment:
    TENURE_INSECURE: "false"
    TENURE_TLS_CERT: /secrets/node/node.pem
    TENURE_TLS_KEY: /secrets/node/node.key
    TENURE_TLS_CA: /secrets/common/ca.pem
    TENURE_TOKENS: /secrets/common/tokens.toml

x-common: &common ${TENURE_SECRETS:-./secrets}/common:/secrets/common:ro

services:
  a:
    <<: *secure
    volumes: [*common, "${TENURE_SECRETS:-./secrets}/a:/secrets/node:ro"]
  b:
    <<: *secure
    volumes: [*common, "${TENURE_SECRETS:-./secrets}/b:/secrets/node:ro"]
  c:
    <<: *secure
    volumes: [*common, "${TENURE_SECRETS:-./secrets}/c:/secrets/node:ro"]

  # It has no token. Each caller brings one.
  web:
    group_add: *owners
    environment:
      TENURE_TLS_CA: /secrets/common/ca.pem
    volumes: [*common, "${TENURE_SECRETS:-./secrets}/@web:/secrets/web:ro"]
    command:
      - |
        if [ ! -e /secrets/web/web.pem ]; then
          echo "The gateway has no certificate yet. On the host, run this again:" \
            "tenure-server init-security deploy/secrets (or wherever your secrets are)" >&2
          exit 1
        fi
        echo "From the host, the dashboard is at https://127.0.0.1:$$PUBLISHED_PORT"
        exec tenure web --listen 0.0.0.0:7480 --allow-host web \
          --tls-cert /secrets/web/web.pem --tls-key /secrets/web/web.key
    healthcheck:
      test:
        - CMD
        - python3
        - -Sc
        - |
          import http.client, ssl
          trust = ssl.create_default_context(cafile="/secrets/common/ca.pem")
          gateway = http.client.HTTPSConnection("127.0.0.1", 7480, context=trust)
          gateway.request("GET", "/healthz")
          assert gateway.getresponse().status == 200
