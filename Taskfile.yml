version: "3"

vars:
  COMPOSE: docker compose -f deploy/compose.yaml

tasks:
  default:
    cmd: task --list --sort none
    silent: true

  demo:queues:
    desc: Show leases, redelivery and dead letters, in one process
    cmd: ./run tenure-server demo queues

  demo:check:
    desc: Run that demo as a test
    cmd: ./run pytest tests/cluster/demos/test_queues.py

  demo:traffic:
    desc: Run a small shop's jobs on a cluster that is up; `-- --clean` deletes them
    cmd: ./run tenure-server demo traffic {{.CLI_ARGS}}

  cluster:up:
    desc: Start three nodes in Docker, on ports 7401 to 7403, and the dashboard on 7480
    cmds:
      - "{{.COMPOSE}} up --detach --build --wait"
      - cmd: echo "The dashboard and the HTTP API are at http://$({{.COMPOSE}} port web 7480)"
        silent: true

  cluster:down:
    desc: Stop them; add `-- --volumes` to delete their data too
    cmd: "{{.COMPOSE}} down {{.CLI_ARGS}}"

  cluster:failover:
    desc: Kill a leader under load, in Docker if the cluster is up and else on local processes
    cmd: ./run tenure-server demo failover

  test:
    desc: Run the tests; what follows `--` goes to pytest
    cmd: ./run pytest {{.CLI_ARGS}}

  test:browser:
    desc: Test the dashboard in the Chromium that is installed
    deps: [playwright]
    cmd: ./run pytest tests/web/browser {{.CLI_ARGS}}

  playwright:
    internal: true
    cmd: ./run pip install --quiet --disable-pip-version-check --requirement tests/web/browser/requirements.txt

  test:postgres:
    desc: Test the transactional outbox on a PostgreSQL server that the tests start
    cmd: ./run pytest -m postgres tests/contrib/outbox {{.CLI_ARGS}}

  test:kubernetes:
    desc: Check the Kubernetes manifests against a real API server, and run their containers
    cmd: ./run pytest -m kubernetes tests/kubernetes {{.CLI_ARGS}}

  test:release:
    desc: Test upgrades and compatibility against the last release, installed from git history
    cmd: ./run pytest -m release tests/release {{.CLI_ARGS}}

  test:newest:
    desc: Test on the newest Python, with Django 6; it needs micromamba and PostgreSQL
    cmd: .ci/newest-python {{.CLI_ARGS}}

  conformance:
    desc: Hold the clients of all five languages to one catalogue; it needs their toolchains
    cmd: ./run pytest tests/conformance {{.CLI_ARGS}}

  sim:
    desc: Simulate faults from 300 seeds; `-- --seeds 20000` for more, `-- --replay SEED` for one
    cmd: ./run python -m tests.sim {{.CLI_ARGS}}

  chaos:
    desc: Kill, pause, partition, slow down and flood real nodes for a minute; `-- --seconds 1200` for longer
    cmd: ./run python -m tests.chaos {{.CLI_ARGS}}

  lint:
    desc: Check style, types and the direction of imports
    cmds:
      - ./run ruff check
      - ./run ruff format --check
      - ./run mypy
      - ./run lint-imports

  lint:web:
    desc: Check the dashboard's scripts and styles with Biome and tsc; `-- --write` formats them
    dir: client/tenure/_web/dashboard
    cmds:
      - biome check --error-on-warnings {{.CLI_ARGS}}
      - tsc

  lint:clients:
    desc: Check the clients of the other languages, each with its usual tools and its unit tests
    cmds:
      - task: lint:rust
      - task: lint:go
      - task: lint:typescript
      - task: lint:csharp

  lint:rust:
    dir: client/rust
    cmds:
      - cargo fmt --all --check
      - cargo clippy --workspace --all-targets --locked -- -D warnings
      - RUSTDOCFLAGS=-Dwarnings cargo doc --no-deps --locked --package tenure
      - cargo test --locked --package tenure

  lint:go:
    dir: client/go
    cmds:
      - test -z "$(gofmt -l .)"
      - go vet -mod=mod ./...
      - go test -mod=mod ./...

  lint:typescript:
    dir: client/typescript
    cmds:
      - biome check --error-on-warnings
      - tsc

  lint:csharp:
    dir: client/dotnet
    cmds:
      - dotnet build
      - dotnet format --verify-no-changes --no-restore

  proto:
    desc: Regenerate the code of the .proto files; `-- --check` only checks that it is fresh
    cmd: scripts/proto {{.CLI_ARGS}}

  proto:go:
    desc: The same for the Go client; it needs buf and Go's protobuf generators
    cmd: scripts/proto-go {{.CLI_ARGS}}

  bench:
    desc: Compare with NATS and RabbitMQ, which scripts/bench-peers installs; see `-- --help`
    cmd: ./run python -m tests.bench {{.CLI_ARGS}}

  bench:scale:
    desc: Measure memory, restarts and bulk work with millions of records
    cmd: ./run python -m tests.bench scale {{.CLI_ARGS}}

  bench:dashboard:
    desc: Time the pages in Chromium, with 10,000 groups and with a million dead letters
    deps: [playwright]
    cmd: ./run python -m tests.web.browser.scale {{.CLI_ARGS}}
