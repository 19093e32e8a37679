groups:
  - name: beamhelm
    rules:
      - alert: BeamhelmDown
        expr: up{job="beamhelm"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Beamhelm at {{ $labels.instance }} does not answer.

      - alert: BeamhelmLoopDown
        expr: beamhelm_loop_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The worker of loop {{ $labels.loop }} has died or hangs.

      - alert: BeamhelmLoopTripped
        expr: beamhelm_mode{mode="tripped"} == 1
        labels: {severity: critical}
        annotations:
          summary: Loop {{ $labels.loop }} has tripped. The dashboard gives the reason.

      - alert: BeamhelmCrashedWhileClosed
        expr: beamhelm_alarm{cause="crashed"} == 1
        labels: {severity: critical}
        annotations:
          summary: The service died with loop {{ $labels.loop }} closed, so its feedback has ended.

      - alert: BeamhelmLoopPaused
        expr: beamhelm_alarm{cause="paused"} == 1
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} is closed, but has been kept from writing for too long.

      - alert: BeamhelmMissingDeadlines
        expr: rate(beamhelm_missed_deadlines_total[2m]) * beamhelm_period_seconds > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} misses more than 1% of its deadlines.

      - alert: BeamhelmLoopWarning
        expr: beamhelm_warnings > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} shows a warning on the dashboard.

      - alert: BeamhelmPvsNotConnected
        expr: beamhelm_unconnected_pvs > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} lacks {{ $value }} of its PVs.

      # Set this a few times above the rms that your ring has when all is well.
      - alert: BeamhelmOrbitLarge
        expr: beamhelm_orbit_rms_meters > 100e-6 unless on (instance, loop) beamhelm_failing_conditions > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The orbit of loop {{ $labels.loop }} is far from its target in {{ $labels.plane }}.

      - alert: BeamhelmDevicesMasked
        expr: beamhelm_masked_devices - beamhelm_disabled_devices > 0 unless on (instance, loop) beamhelm_failing_conditions{kind="permit"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} leaves out {{ $value }} of its devices.

      - alert: BeamhelmActuatorNearLimit
        expr: beamhelm_actuator_range_used_ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A setpoint of loop {{ $labels.loop }} is within 10% of its limit.

      - alert: BeamhelmEstimateUntrusted
        expr: beamhelm_estimate_alarm == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The model of loop {{ $labels.loop }} cannot explain the beam.

      - alert: BeamhelmEstimateStale
        expr: beamhelm_estimate_stale == 1 and on (instance, loop) beamhelm_mode{mode="closed"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} is closed, but gets no usable measurement.
