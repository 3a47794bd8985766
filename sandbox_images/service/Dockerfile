# The service. From the repo's root: docker build -f sandbox_images/service/Dockerfile -t dynwf .
ARG BASE=debian:bookworm-slim

FROM $BASE AS system
# Subprocess commands use these programs too, so this is where to add a toolchain.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs iproute2 libseccomp2 make openssh-client \
        python3 python3-venv slirp4netns tini \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
COPY . /source
RUN python3 -m venv /opt/dynwf \
    && /opt/dynwf/bin/pip install --no-cache-dir -c /source/requirements-dev.txt /source

FROM system
RUN groupadd --gid 61803 dynwf && useradd --uid 61803 --gid dynwf --create-home dynwf
COPY --from=build /opt/dynwf /opt/dynwf
COPY sandbox_images/service/dynwf /usr/local/bin/
ENV DYNWF_DATA=/var/lib/dynwf
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD curl --fail --silent --noproxy '*' "http://${DYNWF_HOST:-127.0.0.1}:${DYNWF_PORT:-8080}/healthz" || exit 1
ENTRYPOINT ["dynwf"]
CMD ["serve"]
