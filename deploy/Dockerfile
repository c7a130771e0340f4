# One Tenure node, or with `--entrypoint tenure` and `web`, a gateway.
# Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t tenure .

# Any Debian-like image with Python 3.11 or newer.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/tenure
ENV PATH=/opt/tenure/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source

# The dependencies get a layer of their own, which a change to the code leaves cached.
# pyproject.toml says which the two need, and requirements.txt at which versions.
COPY pyproject.toml requirements.txt ./
RUN python3 -c "import sys, tomllib; \
project = tomllib.load(sys.stdin.buffer)['project']; \
print(*project['dependencies'], *project['optional-dependencies']['web'], sep='\n')" \
        <pyproject.toml >runtime.txt \
    && pip install --requirement runtime.txt --constraint requirements.txt

COPY . .
RUN pip install --no-deps .

FROM ${BASE_IMAGE}
# A new volume takes its owner from the directory that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home tenure \
    && install --directory --owner tenure --group tenure /data
COPY --from=build /opt/tenure /opt/tenure
ENV PATH=/opt/tenure/bin:$PATH TENURE_DATA_DIR=/data
# The official image has no bytecode for the standard library, and the user below can write none.
# Without this, every health check would compile what it imports.
RUN python3 -c "import http.client, tenure_cluster.cli, tenure_cluster.server.probe"
USER 10001:10001
ENTRYPOINT ["tenure-server"]
CMD ["run"]
