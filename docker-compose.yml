# `docker compose up --detach`, or with `--profile cluster`. docs/installing.md explains each privilege.
name: dynwf

services:
  dynwf: &dynwf
    # The empty profile is the one in force when none is named, so a cluster does not start this beside it.
    profiles: ["", single]
    build:
      context: .
      dockerfile: sandbox_images/service/Dockerfile
      args: [BASE]
    restart: unless-stopped
    env_file:
      - path: .env
        required: false
    environment:
      DYNWF_DATA: &data ${DYNWF_DATA:-/var/lib/dynwf}
      DOCKER_HOST: unix:///var/run/docker.sock
    volumes:
      # The engine mounts a command's layers by their paths on the host, so both sides use the same path.
      - { type: bind, source: *data, target: *data, bind: { create_host_path: true } }
      - &socket
        type: bind
        source: ${DOCKER_SOCKET:-/var/run/docker.sock}
        target: /var/run/docker.sock
        bind: { create_host_path: false }
    # The service keeps commands away from the addresses that it sees, so it must see the host's.
    network_mode: host
    devices: [/dev/net/tun]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    # Used only to become the service's user, who has none.
    cap_add: [CHOWN, SETGID, SETUID]
    security_opt:
      - no-new-privileges=true
      - seccomp=sandbox_images/service/seccomp.json
      - systempaths=unconfined
      - apparmor=unconfined

  # Compose reads every variable whatever the profile, so it is each container that refuses an empty password.
  api: &node
    <<: *dynwf
    profiles: [cluster]
    command: [serve, --no-worker]
    depends_on:
      postgres: { condition: service_healthy }
      store: { condition: service_healthy }
    environment: &cluster
      DYNWF_DATA: &api ${CLUSTER_DATA:-/var/lib/dynwf-cluster}/api
      DYNWF_DATABASE_URL: postgresql://dynwf@127.0.0.1:${POSTGRES_PORT:-15432}/dynwf
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
      DYNWF_BLOB_URL: s3://dynwf
      AWS_ENDPOINT_URL: http://127.0.0.1:${STORE_PORT:-18333}
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: dynwf
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:-}
      DYNWF_NETWORK_DENY: ${CLUSTER_SUBNET:-172.31.250.0/24},${DYNWF_NETWORK_DENY:-}
      DOCKER_HOST: unix:///var/run/docker.sock
    volumes:
      - { type: bind, source: *api, target: *api, bind: { create_host_path: true } }

  worker-1: &worker
    <<: *node
    command: [worker]
    # Commands end with the container, so it gets the time to drain.
    stop_grace_period: 3660s
    environment:
      <<: *cluster
      DYNWF_DATA: &first ${CLUSTER_DATA:-/var/lib/dynwf-cluster}/worker-1
      DYNWF_HOST: 127.0.0.1
      DYNWF_PORT: 18081
    volumes:
      - { type: bind, source: *first, target: *first, bind: { create_host_path: true } }
      - *socket

  worker-2:
    <<: *worker
    environment:
      <<: *cluster
      DYNWF_DATA: &second ${CLUSTER_DATA:-/var/lib/dynwf-cluster}/worker-2
      DYNWF_HOST: 127.0.0.1
      DYNWF_PORT: 18082
    volumes:
      - { type: bind, source: *second, target: *second, bind: { create_host_path: true } }
      - *socket

  postgres:
    profiles: [cluster]
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dynwf
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    networks: [cluster]
    ports: ["127.0.0.1:${POSTGRES_PORT:-15432}:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets the database up listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dynwf]
      interval: 2s
      retries: 30

  store:
    profiles: [cluster]
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    environment:
      AWS_ACCESS_KEY_ID: dynwf
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:-}
    # With no key it would let anyone in. Its other servers ask for none, and so stay on the container's loopback.
    entrypoint:
      - sh
      - -ec
      - >-
        : "$${AWS_SECRET_ACCESS_KEY:?set STORE_PASSWORD in .env}";
        exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false
        -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    networks: [cluster]
    ports: ["127.0.0.1:${STORE_PORT:-18333}:8333"]
    volumes: ["store:/data"]
    healthcheck:
      # It also makes the bucket.
      test:
        - CMD-SHELL
        - >-
          bucket=http://127.0.0.1:8888/buckets/dynwf/;
          { wget -qO /dev/null $$bucket || wget -qO /dev/null --header=Content-Type: --post-data= $$bucket; }
          && wget -qO /dev/null http://127.0.0.1:8333/status
      interval: 2s
      retries: 60

networks:
  cluster:
    ipam:
      config: [{ subnet: "${CLUSTER_SUBNET:-172.31.250.0/24}" }]

volumes:
  postgres:
  store:
