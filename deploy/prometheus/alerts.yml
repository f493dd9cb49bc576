groups:
  - name: streamreg
    rules:
      - alert: StreamregDown
        expr: |
          up{job=~"streamreg.*"} == 0
          or (group by (job) (last_over_time(streamreg_ready[1h]))
            unless on (job) streamreg_ready unless on (job) up{job=~"streamreg.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot be scraped"
          runbook: docs/runbook.md#streamregdown

      - alert: StreamregRestarting
        expr: changes(process_start_time_seconds[15m]) > 3 and count_over_time(streamreg_ready[15m])
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} keeps restarting"
          runbook: docs/runbook.md#streamregrestarting

      - alert: StreamregNotReady
        # The first hold under --expired-label is no fault. StreamregLearningNothing fires if it lasts.
        expr: streamreg_ready == 0 unless (streamreg_has_estimate == 0 and streamreg_held_events > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot reach a source or a sink, or has no estimate"
          runbook: docs/runbook.md#streamregnotready

      - alert: StreamregStalled
        expr: |
          increase(streamreg_events_read_total[2m]) == 0
          and on (job, instance) streamreg_kafka_lag_events{role="events"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has events waiting and reads none"
          runbook: docs/runbook.md#streamregstalled

      - alert: StreamregLearningNothing
        expr: increase(streamreg_events_learned_total[5m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is learning nothing"
          runbook: docs/runbook.md#streamreglearningnothing

      - alert: StreamregLagGrowing
        expr: |
          sum by (job, instance) (streamreg_kafka_lag_events) > 1000
          and sum by (job, instance) (deriv(streamreg_kafka_lag_events[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is falling behind its topic"
          runbook: docs/runbook.md#streamreglaggrowing

      - alert: StreamregRejectsHigh
        expr: |
          sum without (reason) (rate(streamreg_events_rejected_total[5m]))
          / (rate(streamreg_events_read_total[5m]) > 0) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} rejects over 5% of its events"
          runbook: docs/runbook.md#streamregrejectshigh

      # increase() misses what a process counted before its first scrape, as a gap that is met on starting. So a count
      # also fires if its process began within the window, or if it was not seen before the window.
      - alert: StreamregEventsLost
        expr: |
          increase(streamreg_kafka_gaps_skipped_total[1h]) > 0
          or (streamreg_kafka_gaps_skipped_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600)
          or (streamreg_kafka_gaps_skipped_total > 0 unless last_over_time(streamreg_kafka_gaps_skipped_total[1d] offset 1h))
          or increase(streamreg_files_lost_total[1h]) > 0
          or (streamreg_files_lost_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600)
          or (streamreg_files_lost_total > 0 unless last_over_time(streamreg_files_lost_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has passed over events that were gone"
          runbook: docs/runbook.md#streamregeventslost

      - alert: StreamregFilesUnreadable
        expr: |
          increase(streamreg_files_unreadable_total[1h]) > 0
          or (streamreg_files_unreadable_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600)
          or (streamreg_files_unreadable_total > 0 unless last_over_time(streamreg_files_unreadable_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has passed over a file that it cannot read"
          runbook: docs/runbook.md#streamregfilesunreadable

      - alert: StreamregCheckpointFailing
        expr: |
          increase(streamreg_checkpoint_failures_total[10m]) > 0
          or (streamreg_checkpoint_failures_total > 0 and on (job, instance) time() - process_start_time_seconds < 600)
          or (streamreg_checkpoint_failures_total > 0 unless last_over_time(streamreg_checkpoint_failures_total[1d] offset 10m))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot save checkpoints"
          runbook: docs/runbook.md#streamregcheckpointfailing

      - alert: StreamregCheckpointStale
        expr: |
          streamreg_checkpoint_unsaved_events > 0
          unless changes(streamreg_checkpoint_timestamp_seconds[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has events that no checkpoint holds"
          runbook: docs/runbook.md#streamregcheckpointstale

      - alert: StreamregWorseThanBaseline
        # A quantile does not aim at the mean, and may rightly lose on MSE. The skill is by each model's own loss.
        expr: |
          (streamreg_rolling_mse > 1.05 * streamreg_rolling_baseline_mean_mse unless streamreg_rolling_pinball_loss)
          or (streamreg_rolling_mse > 1.05 * streamreg_rolling_baseline_last_mse unless streamreg_rolling_pinball_loss)
          or streamreg_rolling_baseline_column_skill < -0.05
          or streamreg_rolling_log_loss > 1.05 * streamreg_rolling_baseline_prior_log_loss
          or streamreg_rolling_log_loss > 1.05 * streamreg_rolling_baseline_last_log_loss
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} predicts worse than a baseline"
          runbook: docs/runbook.md#streamregworsethanbaseline

      - alert: StreamregMiscalibrated
        # The ratio means little for a target of both signs. The gap must also be over three standard errors.
        expr: |
          (streamreg_rolling_calibration > 1.25 or streamreg_rolling_calibration < 0.8)
          and ignoring (model, kind, target) streamreg_model_serving{kind=~"logistic|softmax|poisson|gamma|tweedie"} == 1
          and abs(avg without (bin) (streamreg_reliability_predicted - streamreg_reliability_observed)) > 3 * sqrt(
            (streamreg_rolling_mse or avg without (bin) (streamreg_reliability_predicted)) / streamreg_window_events)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} predicts too much or too little on average"
          runbook: docs/runbook.md#streamregmiscalibrated

      - alert: StreamregIntervalsTooNarrow
        expr: |
          streamreg_interval_probability - streamreg_rolling_coverage > 0.05
          > 3 * sqrt(streamreg_interval_probability * (1 - streamreg_interval_probability) / streamreg_window_events)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has intervals that hold fewer labels than they should"
          runbook: docs/runbook.md#streamregintervalstoonarrow

      - alert: StreamregPredictFailing
        expr: |
          sum without (code) (rate(streamreg_predict_requests_total{code=~"5.."}[5m]))
          / sum without (code) (rate(streamreg_predict_requests_total{code=~"200|5.."}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} fails over 5% of the requests to /predict"
          runbook: docs/runbook.md#streamregpredictfailing

      - alert: StreamregPredictSlow
        expr: histogram_quantile(0.99, rate(streamreg_predict_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} takes over a second for one answer in a hundred"
          runbook: docs/runbook.md#streamregpredictslow

      - alert: StreamregDrift
        expr: increase(streamreg_drifts_total[15m]) > 0 or time() - streamreg_drift_timestamp_seconds < 900
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} has seen its loss rise"
          runbook: docs/runbook.md#streamregdrift

      - alert: StreamregLabelsBroken
        expr: streamreg_label_alarm == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has labels that have stopped, are all alike or miss their events ({{ $labels.cause }})"
          runbook: docs/runbook.md#streamreglabelsbroken

      - alert: StreamregLabelsNotArriving
        expr: |
          streamreg_held_events > 0
          unless ignoring (outcome) increase(streamreg_join_outcomes_total{outcome=~"joined|joined_early"}[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} holds events and gets no labels for them"
          runbook: docs/runbook.md#streamreglabelsnotarriving
