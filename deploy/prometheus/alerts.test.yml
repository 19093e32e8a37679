# promtool test rules alerts.test.yml
# Each alert is silent at the first time given, and fires at the second for loop a alone.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="beamhelm", instance="host:8080"}', values: 1 1 0x10}
    alert_rule_test:
      - {alertname: BeamhelmDown, eval_time: 2m}
      - alertname: BeamhelmDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: beamhelm, instance: "host:8080", severity: critical}
            exp_annotations: {summary: "Beamhelm at host:8080 does not answer."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_loop_up{loop="a"}', values: 1 1 0x10}
    alert_rule_test:
      - {alertname: BeamhelmLoopDown, eval_time: 2m}
      - alertname: BeamhelmLoopDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {loop: a, severity: critical}
            exp_annotations: {summary: "The worker of loop a has died or hangs."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_mode{loop="a", mode="tripped"}', values: 0 0 1}
      - {series: 'beamhelm_mode{loop="a", mode="closed"}', values: 1 1 0}
    alert_rule_test:
      - {alertname: BeamhelmLoopTripped, eval_time: 1m}
      - alertname: BeamhelmLoopTripped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {loop: a, mode: tripped, severity: critical}
            exp_annotations: {summary: "Loop a has tripped. The dashboard gives the reason."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_alarm{loop="a", cause="paused"}', values: 0 0 1}
      - {series: 'beamhelm_alarm{loop="b", cause="crashed"}', values: 1 1 1}
    alert_rule_test:
      - {alertname: BeamhelmLoopPaused, eval_time: 1m}
      - alertname: BeamhelmLoopPaused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {loop: a, cause: paused, severity: warning}
            exp_annotations: {summary: "Loop a is closed, but has been kept from writing for too long."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_alarm{loop="a", cause="crashed"}', values: 0 0 1}
      - {series: 'beamhelm_alarm{loop="b", cause="paused"}', values: 1 1 1}
    alert_rule_test:
      - {alertname: BeamhelmCrashedWhileClosed, eval_time: 1m}
      - alertname: BeamhelmCrashedWhileClosed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {loop: a, cause: crashed, severity: critical}
            exp_annotations: {summary: "The service died with loop a closed, so its feedback has ended."}

  # Loop b has no beam, and loop c a small orbit.
  - interval: 1m
    input_series:
      - {series: 'beamhelm_orbit_rms_meters{loop="a", plane="x"}', values: 0.0002 0.00001 0.0002x10}
      - {series: 'beamhelm_orbit_rms_meters{loop="b", plane="x"}', values: 0.0002x10}
      - {series: 'beamhelm_orbit_rms_meters{loop="c", plane="x"}', values: 0.00005x10}
      - {series: 'beamhelm_failing_conditions{loop="a", kind="permit"}', values: 0x10}
      - {series: 'beamhelm_failing_conditions{loop="b", kind="permit"}', values: 1x10}
    alert_rule_test:
      - {alertname: BeamhelmOrbitLarge, eval_time: 2m}
      - alertname: BeamhelmOrbitLarge
        eval_time: 3m
        exp_alerts:
          - exp_labels: {loop: a, plane: x, severity: warning}
            exp_annotations: {summary: "The orbit of loop a is far from its target in x."}

  # Loop b lacks only what its table disables.
  - interval: 1m
    input_series:
      - {series: 'beamhelm_masked_devices{loop="a"}', values: 3x10}
      - {series: 'beamhelm_disabled_devices{loop="a"}', values: 1x10}
      - {series: 'beamhelm_masked_devices{loop="b"}', values: 1x10}
      - {series: 'beamhelm_disabled_devices{loop="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: BeamhelmDevicesMasked, eval_time: 4m}
      - alertname: BeamhelmDevicesMasked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "Loop a leaves out 2 of its devices."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_missed_deadlines_total{loop="a"}', values: 0+12x10}
      - {series: 'beamhelm_missed_deadlines_total{loop="b"}', values: 0+3x10}
      - {series: 'beamhelm_period_seconds{loop="a"}', values: 0.1x10}
      - {series: 'beamhelm_period_seconds{loop="b"}', values: 0.1x10}
    alert_rule_test:
      - {alertname: BeamhelmMissingDeadlines, eval_time: 4m}
      - alertname: BeamhelmMissingDeadlines
        eval_time: 9m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "Loop a misses more than 1% of its deadlines."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_warnings{loop="a"}', values: 0 0 1x10}
    alert_rule_test:
      - {alertname: BeamhelmLoopWarning, eval_time: 2m}
      - alertname: BeamhelmLoopWarning
        eval_time: 3m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "Loop a shows a warning on the dashboard."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_unconnected_pvs{loop="a"}', values: 400 0 3x10}
    alert_rule_test:
      - {alertname: BeamhelmPvsNotConnected, eval_time: 3m}
      - alertname: BeamhelmPvsNotConnected
        eval_time: 4m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "Loop a lacks 3 of its PVs."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_actuator_range_used_ratio{loop="a"}', values: 0.95x10}
      - {series: 'beamhelm_actuator_range_used_ratio{loop="b"}', values: 0.85x10}
    alert_rule_test:
      - {alertname: BeamhelmActuatorNearLimit, eval_time: 4m}
      - alertname: BeamhelmActuatorNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "A setpoint of loop a is within 10% of its limit."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_estimate_alarm{loop="a"}', values: 1 0 1x10}
    alert_rule_test:
      - {alertname: BeamhelmEstimateUntrusted, eval_time: 2m}
      - alertname: BeamhelmEstimateUntrusted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "The model of loop a cannot explain the beam."}

  - interval: 1m
    input_series:
      - {series: 'beamhelm_estimate_stale{loop="a"}', values: 1x10}
      - {series: 'beamhelm_estimate_stale{loop="b"}', values: 1x10}
      - {series: 'beamhelm_mode{loop="a", mode="closed"}', values: 1x10}
      - {series: 'beamhelm_mode{loop="b", mode="closed"}', values: 0x10}
    alert_rule_test:
      - {alertname: BeamhelmEstimateStale, eval_time: 1m}
      - alertname: BeamhelmEstimateStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {loop: a, severity: warning}
            exp_annotations: {summary: "Loop a is closed, but gets no usable measurement."}
