# A Redis and two relays:  docker compose up --build
#
# Subscribe at port 6381 or 6382, and publish at either or at Redis, on 6380.
# Nothing here has a password, so the ports are open to this machine alone.

x-relay: &relay
  build:
    context: .
    dockerfile: Containerfile
  command: --upstream redis://redis:6379 --metrics-port 9121
  depends_on: [redis]
  mem_limit: 512m
  # Longer than shutdown-timeout, during which queued messages are still delivered.
  stop_grace_period: 15s
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]

services:
  redis:
    image: redis:8
    # Each relay's link is one subscriber that carries all of that relay's traffic.
    command: --client-output-buffer-limit pubsub 256mb 64mb 60
    ports: ["127.0.0.1:6380:6379"]
    restart: unless-stopped

  relay-1:
    <<: *relay
    ports: ["127.0.0.1:6381:6379", "127.0.0.1:9121:9121"]

  relay-2:
    <<: *relay
    ports: ["127.0.0.1:6382:6379", "127.0.0.1:9122:9121"]
