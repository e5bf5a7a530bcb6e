# Run with: promtool test rules packaging/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: only a stream that is offline or behind counts as stale
    interval: 1m
    input_series:
      - {series: 'satchel_stream_staleness_seconds{origin="hr",replica="idle"}', values: 1+0x20}
      - {series: 'satchel_stream_commit_age_seconds{origin="hr",replica="idle"}', values: 0+60x20}
      - {series: 'satchel_stream_staleness_seconds{origin="hr",replica="cut"}', values: 0+60x20}
      - {series: 'satchel_stream_state{origin="hr",replica="cut",state="copying"}', values: 0+0x20}
      - {series: 'satchel_stream_state{origin="hr",replica="cut",state="blocked"}', values: 0+0x20}
      - {series: 'satchel_stream_staleness_seconds{origin="hr",replica="new"}', values: 3153600000+0x20}
      - {series: 'satchel_stream_state{origin="hr",replica="new",state="copying"}', values: 1+0x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: SatchelCopyStale}
      - eval_time: 15m
        alertname: SatchelCopyStale
        exp_alerts:
          - exp_labels: {severity: warning, origin: hr, replica: cut}
            exp_annotations:
              summary: "cut's copy of hr may be 15m 0s old"
              description: "The stream is offline or behind. It catches up by itself once the link and both nodes are up."

  - name: a guest's first copy does not count as stale
    interval: 1m
    input_series:
      - {series: 'satchel_guest_stream_staleness_seconds{origin="hr",replica="web"}', values: 0+60x20}
      - {series: 'satchel_guest_stream_state{origin="hr",replica="web",state="copying"}', values: 0+0x20}
      - {series: 'satchel_guest_stream_staleness_seconds{origin="hr",replica="new"}', values: 3153600000+0x20}
      - {series: 'satchel_guest_stream_state{origin="hr",replica="new",state="copying"}', values: 1+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: SatchelGuestCopyStale
        exp_alerts:
          - exp_labels: {severity: warning, origin: hr, replica: web}
            exp_annotations:
              summary: "The guest's copy of hr in web may be 15m 0s old"
              description: "The stream is blocked, offline or behind. `satchel status` gives the cause."

  - name: a difference is reported at once, and overdue tables once for each stream
    interval: 1m
    input_series:
      - {series: 'satchel_table_differs{origin="hr",replica="web",table="public.a"}', values: 1+0x400}
      - {series: 'satchel_table_differs{origin="hr",replica="web",table="public.b"}', values: 0+0x400}
      - {series: 'satchel_table_verification_overdue{origin="hr",replica="web",table="public.a"}', values: 1+0x400}
      - {series: 'satchel_table_verification_overdue{origin="hr",replica="web",table="public.b"}', values: 1+0x400}
    alert_rule_test:
      - eval_time: 1m
        alertname: SatchelTableDiffers
        exp_alerts:
          - exp_labels: {severity: critical, origin: hr, replica: web, table: public.a}
            exp_annotations:
              summary: "public.a in web differs from its primary hr"
              description: "Beside the replica, `satchel verify` names the rows, and `satchel verify --repair` repairs them."
      - {eval_time: 5h, alertname: SatchelVerificationOverdue}
      - eval_time: 390m
        alertname: SatchelVerificationOverdue
        exp_alerts:
          - exp_labels: {severity: warning, origin: hr, replica: web}
            exp_annotations:
              summary: "Tables of hr in web that are overdue for verification: 2"
              description: "`satchel status --tables` names them, and the log beside the replica says why. `satchel verify` compares them now."
