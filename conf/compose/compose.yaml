# Hermes and the guard in one network namespace, so that Hermes listens on loopback only.
# docs/deployment.md has the steps.
name: hermes

services:
  # It owns the namespace and the ports, and does nothing else. A namespace ends with its owner:
  # were that Hermes or the guard, restarting the one would cut the other off.
  network:
    image: busybox:stable
    command: [sleep, infinity]
    init: true
    user: "65534:65534"
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    sysctls:
      net.ipv4.ip_unprivileged_port_start: 443
    ports:
      - "443:443"
      - "127.0.0.1:9090:9090" # Prometheus

  # It does not depend on Hermes, for it must take events while Hermes is away.
  guard:
    build: ../..
    image: hermes-guard
    network_mode: service:network
    restart: unless-stopped
    # More than limits.drain_delay plus limits.drain_timeout.
    stop_grace_period: 75s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      GITHUB_WEBHOOK_SECRET: ${GITHUB_WEBHOOK_SECRET:?set it in .env, to the secret of the route in Hermes}
    volumes:
      # The folder, because a mounted file is not replaced when an editor saves it.
      - ./guard:/etc/hermes-guard:ro
      - guard-state:/var/lib/hermes-guard
    healthcheck:
      test: [CMD, hermes-guard, health]

  # In its config.yaml, set platforms.webhook.extra.host to 127.0.0.1.
  hermes:
    # Hermes 0.19.0. docs/hermes.md says what holds on later versions.
    image: nousresearch/hermes-agent:v2026.7.20
    command: [gateway, run]
    network_mode: service:network
    restart: unless-stopped
    # More than S6_KILL_GRACETIME.
    stop_grace_period: 60s
    environment:
      # Without these the image hands ~/.hermes to a user of its own.
      HERMES_UID: ${HERMES_UID:?set it in .env, to what `id -u` prints}
      HERMES_GID: ${HERMES_GID:?set it in .env, to what `id -g` prints}
      # In milliseconds. The image's init would kill the gateway 3 s after asking it to stop.
      S6_KILL_GRACETIME: "20000"
    volumes:
      - ~/.hermes:/opt/data

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    network_mode: service:network
    restart: unless-stopped
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus

volumes:
  guard-state:
  prometheus-data:
