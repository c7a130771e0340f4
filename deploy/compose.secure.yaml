# Adds TLS and tokens to the three nodes:
#   ./run tenure-server init-security deploy/secrets
#   TENURE_SECRETS_GID=$(id -g) docker compose -f deploy/compose.yaml -f deploy/compose.secure.yaml up -d --wait

x-secure: &secure
  # The group that owns the files, so that the image's own user may read the keys.
  group_add: ["${TENURE_SECRETS_GID:?set it to the output of id -g}"]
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
