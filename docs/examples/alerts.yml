# Prometheus alert rules for servers that are scraped at their metrics-port by a job named "aecast".
# Add this file to rule_files. The rules expect a scrape at least once a minute.

groups:
  - name: aecast
    rules:
      - alert: AecastDown
        expr: up{job="aecast"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: AecastUpstreamDown
        expr: aecast_upstream_up == 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "The relay {{ $labels.instance }} has no link to its upstream"
          description: "Nothing is published or delivered. INFO upstream has the cause."

      - alert: AecastUpstreamShardDown
        expr: aecast_upstream_shards_up < aecast_upstream_shards
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The relay {{ $labels.instance }} cannot reach some of its Cluster's masters"

      - alert: AecastUpstreamSplit
        expr: aecast_upstream_other_masters > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Several upstreams of the relay {{ $labels.instance }} are masters"
          description: "Relays and clients at different masters share no messages. The relay's log names them."

      # This one also sees an outage that began and ended between two scrapes.
      - alert: AecastUpstreamLost
        expr: increase(aecast_upstream_losses_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The relay {{ $labels.instance }} lost a link, so subscribers may have missed messages"

      - alert: AecastClientsUnanswered
        expr: increase(aecast_upstream_clients_closed_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The relay {{ $labels.instance }} closed clients whose requests its upstream did not answer"
          description: "PUBSUB EVICTIONS says who they were."

      - alert: AecastClientsCut
        expr: increase(aecast_clients_cut_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} closed clients at a limit ({{ $labels.reason }})"
          description: "Their backlogs were dropped. PUBSUB EVICTIONS says who they were."

      - alert: AecastPublishesRefused
        expr: increase(aecast_publishes_refused_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answered publishes with an error"
          description: "INFO errorstats says which."

      - alert: AecastRestarted
        expr: resets(aecast_uptime_seconds[10m]) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} restarted, so all its subscriptions were lost"

      # 8 MiB is the default soft limit, above which a subscriber is cut after a minute.
      - alert: AecastSubscriberBehind
        expr: aecast_largest_backlog_bytes > 8 * 1024 * 1024
        labels: { severity: warning }
        annotations:
          summary: "A client of {{ $labels.instance }} is {{ $value | humanize1024 }}B behind"
          description: "PUBSUB SLOW says which."

      - alert: AecastMemoryNearlyFull
        expr: >-
          aecast_memory_used_bytes / (aecast_memory_limit_bytes > 0) > 0.9
          or aecast_memory_subscriptions_bytes
          / ignoring (bound) (aecast_memory_bound_bytes{bound="subscriptions"} > 0) > 0.8
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near the memory at which subscribing is refused"

      - alert: AecastConnectionsNearlyFull
        expr: aecast_clients / aecast_clients_limit > 0.9
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near maxclients"

      - alert: AecastConnectionsRefused
        expr: increase(aecast_connections_refused_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused connections, for maxclients or protected mode"

      - alert: AecastAccessRefused
        expr: >-
          increase(aecast_logins_refused_total[5m]) > 0
          or increase(aecast_acl_refusals_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused logins, commands or channels"
          description: "ACL LOG says whose."

      # Scanners fail now and then. An expired certificate fails all the time.
      - alert: AecastHandshakesFailing
        expr: increase(aecast_tls_handshakes_failed_total[5m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "TLS handshakes with {{ $labels.instance }} are failing"

      - alert: AecastLoopStalled
        expr: aecast_longest_turn_seconds > 0.25
        labels: { severity: warning }
        annotations:
          summary: "Every client of {{ $labels.instance }} waited {{ $value | humanizeDuration }}"
          description: "SLOWLOG GET may have the command. A CPU quota has the same effect."
