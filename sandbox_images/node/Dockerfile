# For Node jobs: docker build -t dynwf-node sandbox_images/node
ARG BASE=debian:bookworm-slim
FROM $BASE

# The compiler and Python are for node-gyp. A base that brings a newer Node keeps it.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl g++ git make python3 $(command -v npm >/dev/null || echo nodejs npm) \
    && rm -rf /var/lib/apt/lists/*

ARG PNPM_VERSION=10.34.11
RUN npm install --global "pnpm@$PNPM_VERSION" && npm cache clean --force
ENV LANG=C.UTF-8
