# For Python jobs: docker build -t dynwf-python sandbox_images/python
ARG BASE=debian:bookworm-slim
FROM $BASE

# The compiler and headers are for packages that have no wheel.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl g++ git make python-is-python3 python3-dev python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV LANG=C.UTF-8 PYTHONUNBUFFERED=1
