# `docker compose up --detach`. docs/compose.md explains each privilege.
name: dynwf

services:
  dynwf:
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
      - type: bind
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
