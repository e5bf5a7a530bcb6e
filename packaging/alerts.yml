# Example Prometheus rules for Satchel. They expect every member to be scraped by
# the job "satchel". Set the thresholds by how old a copy your applications bear.
groups:
  - name: satchel
    rules:
      - alert: SatchelNodeDown
        expr: up{job="satchel"} == 0 or satchel_status_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The node at {{ $labels.instance }} does not report"
          description: "While a node is stopped, its slots keep WAL and its replicas age. Start it, or read its log."

      - alert: SatchelDatabaseNotServed
        expr: satchel_database_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.database }} is not being served"
          description: "`satchel status` gives the cause and the remedy."

      - alert: SatchelStreamBlocked
        expr: satchel_stream_state{state="blocked"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.origin }} to {{ $labels.replica }} is blocked"
          description: "`satchel status` gives the cause and the remedy."

      # Commit age would not do here: it also grows while the origin is idle.
      - alert: SatchelCopyStale
        expr: >
          satchel_stream_staleness_seconds > 300
          unless ignoring (state) satchel_stream_state{state=~"copying|blocked"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }}'s copy of {{ $labels.origin }} may be {{ $value | humanizeDuration }} old"
          description: "The stream is offline or behind. It catches up by itself once the link and both nodes are up."

      - alert: SatchelCopySlow
        expr: satchel_stream_state{state="copying"} == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.origin }} to {{ $labels.replica }} has been copying for six hours"
          description: "The dashboard shows how far it has come."

      - alert: SatchelMemberUnreachable
        expr: min by (member) (satchel_member_up) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Other nodes cannot reach {{ $labels.member }}"
          description: "Its changes wait in their queues. If it is gone for good, run `satchel forget`."

      # The node that feeds a guest exports these, so the guest need not be scraped.
      - alert: SatchelGuestUnreachable
        expr: satchel_guest_up == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The guest {{ $labels.guest }} is not connected"
          description: "`satchel status` gives the cause. If it is gone for good, take its entry and its databases out of the files."

      - alert: SatchelGuestCopyStale
        expr: >
          satchel_guest_stream_staleness_seconds > 300
          unless ignoring (state) satchel_guest_stream_state{state="copying"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The guest's copy of {{ $labels.origin }} in {{ $labels.replica }} may be {{ $value | humanizeDuration }} old"
          description: "The stream is blocked, offline or behind. `satchel status` gives the cause."

      - alert: SatchelTableDiffers
        expr: satchel_table_differs == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} in {{ $labels.replica }} differs from its primary {{ $labels.origin }}"
          description: "Beside the replica, `satchel verify` names the rows, and `satchel verify --repair` repairs them."

      - alert: SatchelGuestTableDiffers
        expr: satchel_guest_stream_differs == 1
        labels: {severity: warning}
        annotations:
          summary: "A table in the guest's {{ $labels.replica }} differs from its primary {{ $labels.origin }}"
          description: "`satchel status` names it."

      - alert: SatchelVerificationOverdue
        expr: sum by (origin, replica) (satchel_table_verification_overdue) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Tables of {{ $labels.origin }} in {{ $labels.replica }} that are overdue for verification: {{ $value }}"
          description: "`satchel status --tables` names them, and the log beside the replica says why. `satchel verify` compares them now."

      - alert: SatchelQueueLarge
        expr: satchel_database_queue_bytes > 5e9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.database }} holds {{ $value | humanize }}B"
          description: "At queue_limit, the replicas that are furthest behind must be copied again. Keep this threshold below it."

      - alert: SatchelSlotHoldsWAL
        expr: satchel_database_slot_bytes > 2e9
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The slot of {{ $labels.database }} keeps {{ $value | humanize }}B of WAL"
          description: "Capture is stuck, or a transaction has been open for long. PostgreSQL stops if its disk fills."

      # Delete this rule if the cluster has no voters.
      - alert: SatchelLocksUnavailable
        expr: satchel_raft_has_leader == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The node at {{ $labels.instance }} knows no Raft leader"
          description: "satchel.lock() fails there until it reaches a majority of the voters. Replication goes on."

      - alert: SatchelMapsDisagree
        expr: max(satchel_map_disagreements) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "Placement maps have differed for a day"
          description: "A table flows only where both ends agree. `satchel status` lists the differences."

      - alert: SatchelProblem
        expr: satchel_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The node at {{ $labels.instance }} reports a problem"
          description: "`satchel status` describes it."
