# The gateway with Valkey and PostgreSQL. docs/production/deploying.md says how to start it.
name: grantquota

services:
  gateway:
    build: ../..
    command: [serve, --config, /etc/grantquota/grantquota.yaml]
    environment:
      UPSTREAM_URL: ${UPSTREAM_URL:?set it to your API as a container reaches it}
      ISSUER_URL: ${ISSUER_URL:?set it to the iss claim of your access tokens}
      AUDIENCE: ${AUDIENCE:?set it to the aud claim of your access tokens}
      # The passwords go into URLs, so keep them to letters and digits. PostgreSQL keeps the one it first starts with.
      VALKEY_PASSWORD: &valkey-password ${VALKEY_PASSWORD:?make one with openssl rand -hex 32}
      POSTGRES_PASSWORD: &postgres-password ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    # A folder, since a mounted file goes stale when an editor replaces it.
    volumes: [./config:/etc/grantquota:ro]
    ports: ["127.0.0.1:8080:8080"]
    # On Linux, an API on the host must listen on more than loopback for a container to reach it.
    extra_hosts: ["host.docker.internal:host-gateway"]
    depends_on:
      valkey: { condition: service_healthy }
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, node, -e, "fetch('http://127.0.0.1:8080/_quota/health').then(({ ok }) => process.exit(ok ? 0 : 1))"]
      interval: 10s
    # Longer than timeouts.drain, so that calls in flight can finish.
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  valkey:
    image: valkey/valkey:8
    # An evicted counter would be fresh quota.
    command: [valkey-server, --requirepass, *valkey-password, --appendonly, "yes", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: *valkey-password
    volumes: [valkey:/data]
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: grantquota
      POSTGRES_PASSWORD: *postgres-password
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # By TCP, since the server that sets up a new volume answers on the socket and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, grantquota]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

volumes:
  valkey:
  postgres:
