# For `promtool test rules`. Each case has jobs that must fire, beside jobs that look similar and must not.
rule_files:
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 1m
tests:
  - name: a job that fails its scrapes, or whose target has gone
    interval: 1m
    input_series:
      - {series: 'up{job="streamreg-dead"}', values: 1x4 0x15}
      - {series: 'streamreg_ready{job="streamreg-dead"}', values: 1x4 stale}
      - {series: 'up{job="streamreg-blip"}', values: 1x4 0 1x14}
      - {series: 'up{job="database"}', values: 0x20}
      - {series: 'streamreg_ready{job="gone"}', values: 1x4 stale}
      - {series: 'streamreg_ready{job="fine"}', values: 1x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregDown", alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregDown", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{job="streamreg-dead"}', value: 1}
          - {labels: '{job="gone"}', value: 1}

  - name: a crash loop, but not one restart or another program
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="loop"}', values: 0+60x10}
      - {series: 'streamreg_ready{job="loop"}', values: 0x10}
      - {series: 'process_start_time_seconds{job="once"}', values: 0x4 300x5}
      - {series: 'streamreg_ready{job="once"}', values: 1x10}
      - {series: 'process_start_time_seconds{job="database"}', values: 0+60x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregRestarting", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{job="loop"}', value: 1}

  - name: a lasting outage
    interval: 1m
    input_series:
      - {series: 'streamreg_ready{job="out"}', values: 1 0x10}
      - {series: 'streamreg_ready{job="blip"}', values: 1 0 0 1x8}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregNotReady", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregNotReady", alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{job="out"}', value: 1}

  - name: unread events, but not a quiet topic
    interval: 1m
    input_series:
      - {series: 'streamreg_events_read_total{job="stuck"}', values: 500x15}
      - {series: 'streamreg_kafka_lag_events{job="stuck", role="events", partition="0"}', values: 0x15}
      - {series: 'streamreg_kafka_lag_events{job="stuck", role="events", partition="1"}', values: 7x15}
      - {series: 'streamreg_events_read_total{job="quiet"}', values: 500x15}
      - {series: 'streamreg_kafka_lag_events{job="quiet", role="events", partition="0"}', values: 0x15}
      - {series: 'streamreg_events_read_total{job="busy"}', values: 0+500x15}
      - {series: 'streamreg_kafka_lag_events{job="busy", role="events", partition="0"}', values: 7x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregStalled", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{job="stuck"}', value: 1}

  - name: nothing learned, also across a restart
    interval: 1m
    input_series:
      - {series: 'streamreg_events_learned_total{job="idle"}', values: 0+9x5 45x9 0x20}
      - {series: 'streamreg_events_learned_total{job="slow"}', values: 0+1x35}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregLearningNothing", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregLearningNothing", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{job="idle"}', value: 1}

  - name: a growing lag, but not one that is being worked off
    interval: 1m
    input_series:
      - {series: 'streamreg_kafka_lag_events{job="slow", role="events", partition="0"}', values: 0+400x20}
      - {series: 'streamreg_kafka_lag_events{job="slow", role="events", partition="1"}', values: 0+400x20}
      - {series: 'streamreg_kafka_lag_events{job="catching-up", role="events", partition="0"}', values: 900000-9000x20}
      - {series: 'streamreg_kafka_lag_events{job="small", role="events", partition="0"}', values: 0+5x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregLagGrowing", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{job="slow"}', value: 1}

  - name: many rejects, but not a few or a restart
    interval: 1m
    input_series:
      - {series: 'streamreg_events_read_total{job="bad"}', values: 0+1000x20}
      - {series: 'streamreg_events_rejected_total{job="bad", reason="malformed"}', values: 0+30x20}
      - {series: 'streamreg_events_rejected_total{job="bad", reason="out_of_range"}', values: 0+30x20}
      - {series: 'streamreg_events_read_total{job="crashed"}', values: 9000000+1000x5 0+1000x15}
      - {series: 'streamreg_events_rejected_total{job="crashed", reason="malformed"}', values: 90000+10x5 0+10x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregRejectsHigh", alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{job="bad"}', value: 1}

  - name: a gap or a lost file
    interval: 1m
    input_series:
      - {series: 'streamreg_kafka_gaps_skipped_total{job="gap"}', values: 0x4 1x80}
      - {series: 'streamreg_files_lost_total{job="file"}', values: 0x4 1x80}
      - {series: 'streamreg_files_lost_total{job="fine"}', values: 0x85}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregEventsLost", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{job="gap"}', value: 1}
          - {labels: '{job="file"}', value: 1}
      - expr: count by (job) (ALERTS{alertname="StreamregEventsLost", alertstate="firing"})
        eval_time: 80m
        exp_samples: []

  - name: what happened before a process's first scrape, but not again after a break in the scrapes
    interval: 1m
    input_series:
      - {series: 'streamreg_kafka_gaps_skipped_total{job="first"}', values: _x99 1x100}
      - {series: 'streamreg_files_lost_total{job="file"}', values: _x99 2x100}
      - {series: 'streamreg_checkpoint_failures_total{job="full"}', values: _x99 1x100}
      - {series: 'streamreg_drift_timestamp_seconds{job="drifted"}', values: _x99 5900x100}
      - {series: 'streamreg_kafka_gaps_skipped_total{job="again"}', values: 1x200}
      - {series: 'process_start_time_seconds{job="again"}', values: 0x99 6000x100}
      - {series: 'streamreg_kafka_gaps_skipped_total{job="old"}', values: 1x30 _x30 1x140}
      - {series: 'process_start_time_seconds{job="old"}', values: 0x30 _x30 0x140}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname=~"Streamreg(EventsLost|CheckpointFailing|Drift)"})
        eval_time: 103m
        exp_samples:
          - {labels: '{job="first"}', value: 1}
          - {labels: '{job="file"}', value: 1}
          - {labels: '{job="full"}', value: 1}
          - {labels: '{job="drifted"}', value: 1}
          - {labels: '{job="again"}', value: 1}
      - expr: count by (job) (ALERTS{alertname=~"Streamreg(EventsLost|CheckpointFailing|Drift)"})
        eval_time: 170m
        exp_samples: []

  - name: a file that cannot be read
    interval: 1m
    input_series:
      - {series: 'streamreg_files_unreadable_total{job="file"}', values: 0x4 1x80}
      - {series: 'streamreg_files_unreadable_total{job="fine"}', values: 0x85}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregFilesUnreadable", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{job="file"}', value: 1}
      - expr: count by (job) (ALERTS{alertname="StreamregFilesUnreadable", alertstate="firing"})
        eval_time: 80m
        exp_samples: []

  - name: a failed save
    interval: 1m
    input_series:
      - {series: 'streamreg_checkpoint_failures_total{job="full"}', values: 0x4 3x20}
      - {series: 'streamreg_checkpoint_failures_total{job="fine"}', values: 0x25}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregCheckpointFailing", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{job="full"}', value: 1}
      - expr: count by (job) (ALERTS{alertname="StreamregCheckpointFailing", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: no save, but not on an idle job
    interval: 1m
    input_series:
      - {series: 'streamreg_checkpoint_unsaved_events{job="stale"}', values: 0+10x20}
      - {series: 'streamreg_checkpoint_timestamp_seconds{job="stale"}', values: 1x20}
      - {series: 'streamreg_checkpoint_unsaved_events{job="never"}', values: 0+10x20}
      - {series: 'streamreg_checkpoint_unsaved_events{job="idle"}', values: 0x20}
      - {series: 'streamreg_checkpoint_timestamp_seconds{job="idle"}', values: 1x20}
      - {series: 'streamreg_checkpoint_unsaved_events{job="fine"}', values: 10x20}
      - {series: 'streamreg_checkpoint_timestamp_seconds{job="fine"}', values: 0+60x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregCheckpointStale", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{job="stale"}', value: 1}
          - {labels: '{job="never"}', value: 1}

  - name: the served model loses to either baseline; a challenger may
    interval: 1m
    input_series:
      - {series: 'streamreg_rolling_mse{job="mean"}', values: 2x20}
      - {series: 'streamreg_rolling_baseline_mean_mse{job="mean"}', values: 1x20}
      - {series: 'streamreg_rolling_mse{job="last"}', values: 2x20}
      - {series: 'streamreg_rolling_baseline_last_mse{job="last"}', values: 1x20}
      - {series: 'streamreg_rolling_log_loss{job="prior"}', values: 2x20}
      - {series: 'streamreg_rolling_baseline_prior_log_loss{job="prior"}', values: 1x20}
      - {series: 'streamreg_rolling_log_loss{job="repeat"}', values: 2x20}
      - {series: 'streamreg_rolling_baseline_last_log_loss{job="repeat"}', values: 1x20}
      - {series: 'streamreg_rolling_mse{job="fine"}', values: 0.5x20}
      - {series: 'streamreg_rolling_baseline_mean_mse{job="fine"}', values: 1x20}
      - {series: 'streamreg_model_rolling_mse{job="fine", model="wild"}', values: 9x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregWorseThanBaseline", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregWorseThanBaseline", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{job="mean"}', value: 1}
          - {labels: '{job="last"}', value: 1}
          - {labels: '{job="prior"}', value: 1}
          - {labels: '{job="repeat"}', value: 1}

  - name: a new drift, but not an old one or a restart
    interval: 1m
    input_series:
      - {series: 'streamreg_drifts_total{job="new"}', values: 2x4 3x25}
      - {series: 'streamreg_drifts_total{job="old"}', values: 2x30}
      - {series: 'streamreg_drifts_total{job="restarted"}', values: 3x4 0x25}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregDrift", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{job="new"}', value: 1}
      - expr: count by (job) (ALERTS{alertname="StreamregDrift", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: events expire and none is joined
    interval: 1m
    input_series:
      - {series: 'streamreg_held_events{job="silent"}', values: 100x45}
      - {series: 'streamreg_join_outcomes_total{job="silent", outcome="joined"}', values: 9x45}
      - {series: 'streamreg_join_outcomes_total{job="silent", outcome="expired_event"}', values: 0+9x45}
      - {series: 'streamreg_held_events{job="fine"}', values: 100x45}
      - {series: 'streamreg_join_outcomes_total{job="fine", outcome="joined"}', values: 0+9x45}
      - {series: 'streamreg_held_events{job="empty"}', values: 0x45}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregLabelsNotArriving", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregLabelsNotArriving", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{job="silent"}', value: 1}

  - name: labels that stop or turn alike, against a blip and a healthy job
    interval: 1m
    input_series:
      - {series: 'streamreg_label_alarm{job="stopped", cause="stopped"}', values: 0x9 1x10}
      - {series: 'streamreg_label_alarm{job="alike", cause="alike"}', values: 0x9 1x10}
      - {series: 'streamreg_label_alarm{job="blip", cause="stopped"}', values: 0x11 1 1 0x6}
      - {series: 'streamreg_label_alarm{job="fine", cause="stopped"}', values: 0x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregLabelsBroken", alertstate="firing"})
        eval_time: 11m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregLabelsBroken", alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {labels: '{job="stopped"}', value: 1}
          - {labels: '{job="alike"}', value: 1}

  - name: a first hold is not an outage
    interval: 1m
    input_series:
      - {series: 'streamreg_ready{job="holding"}', values: 0x10}
      - {series: 'streamreg_has_estimate{job="holding"}', values: 0x10}
      - {series: 'streamreg_held_events{job="holding"}', values: 1+9x10}
      - {series: 'streamreg_ready{job="unlabelled"}', values: 0x10}
      - {series: 'streamreg_has_estimate{job="unlabelled"}', values: 0x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregNotReady", alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{job="unlabelled"}', value: 1}

  - name: a column that beats the model, and a quantile that rightly loses on MSE
    interval: 1m
    input_series:
      - {series: 'streamreg_rolling_baseline_column_skill{job="beaten"}', values: -0.2x20}
      - {series: 'streamreg_rolling_baseline_column_skill{job="level"}', values: -0.01x20}
      - {series: 'streamreg_rolling_mse{job="quantile"}', values: 9x20}
      - {series: 'streamreg_rolling_baseline_mean_mse{job="quantile"}', values: 4x20}
      - {series: 'streamreg_rolling_baseline_last_mse{job="quantile"}', values: 4x20}
      - {series: 'streamreg_rolling_pinball_loss{job="quantile"}', values: 1x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregWorseThanBaseline", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregWorseThanBaseline", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{job="beaten"}', value: 1}

  - name: predictions that are off on average, but not by chance or around zero
    interval: 1m
    input_series:
      - {series: 'streamreg_rolling_calibration{job="high"}', values: 1.5x20}
      - {series: 'streamreg_window_events{job="high"}', values: 1000x20}
      - {series: 'streamreg_model_serving{job="high", model="main", kind="logistic", target="y"}', values: 1x20}
      - {series: 'streamreg_reliability_predicted{job="high", bin="1"}', values: 0.3x20}
      - {series: 'streamreg_reliability_observed{job="high", bin="1"}', values: 0.2x20}
      - {series: 'streamreg_rolling_calibration{job="low"}', values: 0.7x20}
      - {series: 'streamreg_window_events{job="low"}', values: 1000x20}
      - {series: 'streamreg_rolling_mse{job="low"}', values: 2500x20}
      - {series: 'streamreg_model_serving{job="low", model="main", kind="gamma", target="y"}', values: 1x20}
      - {series: 'streamreg_reliability_predicted{job="low", bin="1"}', values: 70x20}
      - {series: 'streamreg_reliability_observed{job="low", bin="1"}', values: 100x20}
      - {series: 'streamreg_rolling_calibration{job="close"}', values: 1.15x20}
      - {series: 'streamreg_window_events{job="close"}', values: 1000x20}
      - {series: 'streamreg_model_serving{job="close", model="main", kind="logistic", target="y"}', values: 1x20}
      - {series: 'streamreg_reliability_predicted{job="close", bin="1"}', values: 0.55x20}
      - {series: 'streamreg_reliability_observed{job="close", bin="1"}', values: 0.48x20}
      - {series: 'streamreg_rolling_calibration{job="rare"}', values: 1.5x20}
      - {series: 'streamreg_window_events{job="rare"}', values: 1000x20}
      - {series: 'streamreg_model_serving{job="rare", model="main", kind="logistic", target="y"}', values: 1x20}
      - {series: 'streamreg_reliability_predicted{job="rare", bin="1"}', values: 0.006x20}
      - {series: 'streamreg_reliability_observed{job="rare", bin="1"}', values: 0.004x20}
      - {series: 'streamreg_rolling_calibration{job="spiky"}', values: 0.7x20}
      - {series: 'streamreg_window_events{job="spiky"}', values: 1000x20}
      - {series: 'streamreg_rolling_mse{job="spiky"}', values: 1000000x20}
      - {series: 'streamreg_model_serving{job="spiky", model="main", kind="tweedie", target="y"}', values: 1x20}
      - {series: 'streamreg_reliability_predicted{job="spiky", bin="1"}', values: 70x20}
      - {series: 'streamreg_reliability_observed{job="spiky", bin="1"}', values: 100x20}
      - {series: 'streamreg_rolling_calibration{job="signed"}', values: 5.0x20}
      - {series: 'streamreg_window_events{job="signed"}', values: 1000x20}
      - {series: 'streamreg_rolling_mse{job="signed"}', values: 1x20}
      - {series: 'streamreg_model_serving{job="signed", model="main", kind="linear", target="y"}', values: 1x20}
      - {series: 'streamreg_reliability_predicted{job="signed", bin="1"}', values: 0.5x20}
      - {series: 'streamreg_reliability_observed{job="signed", bin="1"}', values: 0.1x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregMiscalibrated", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregMiscalibrated", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{job="high"}', value: 1}
          - {labels: '{job="low"}', value: 1}

  - name: intervals that miss, but not by chance or a little
    interval: 1m
    input_series:
      - {series: 'streamreg_interval_probability{job="narrow"}', values: 0.9x20}
      - {series: 'streamreg_rolling_coverage{job="narrow"}', values: 0.8x20}
      - {series: 'streamreg_window_events{job="narrow"}', values: 1000x20}
      - {series: 'streamreg_interval_probability{job="near"}', values: 0.9x20}
      - {series: 'streamreg_rolling_coverage{job="near"}', values: 0.87x20}
      - {series: 'streamreg_window_events{job="near"}', values: 100000x20}
      - {series: 'streamreg_interval_probability{job="few"}', values: 0.9x20}
      - {series: 'streamreg_rolling_coverage{job="few"}', values: 0.8x20}
      - {series: 'streamreg_window_events{job="few"}', values: 30x20}
      - {series: 'streamreg_interval_probability{job="wide"}', values: 0.9x20}
      - {series: 'streamreg_rolling_coverage{job="wide"}', values: 1x20}
      - {series: 'streamreg_window_events{job="wide"}', values: 1000x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregIntervalsTooNarrow", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregIntervalsTooNarrow", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{job="narrow"}', value: 1}

  - name: requests that fail, but not by the client's fault
    interval: 1m
    input_series:
      - {series: 'streamreg_predict_requests_total{job="busy", code="200"}', values: 0+90x20}
      - {series: 'streamreg_predict_requests_total{job="busy", code="503"}', values: 0+10x20}
      - {series: 'streamreg_predict_requests_total{job="misused", code="200"}', values: 0+10x20}
      - {series: 'streamreg_predict_requests_total{job="misused", code="400"}', values: 0+90x20}
      - {series: 'streamreg_predict_requests_total{job="misused", code="500"}', values: 0+0x20}
      - {series: 'streamreg_predict_requests_total{job="unused", code="200"}', values: 0+0x20}
      - {series: 'streamreg_predict_requests_total{job="unused", code="503"}', values: 0+0x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregPredictFailing", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregPredictFailing", alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{job="busy"}', value: 1}

  - name: slow answers, but not a rare one or none
    interval: 1m
    input_series:
      - {series: 'streamreg_predict_duration_seconds_bucket{job="slow", le="1.0"}', values: 0+950x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="slow", le="2.5"}', values: 0+1000x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="slow", le="+Inf"}', values: 0+1000x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="quick", le="1.0"}', values: 0+999x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="quick", le="2.5"}', values: 0+1000x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="quick", le="+Inf"}', values: 0+1000x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="unused", le="1.0"}', values: 0+0x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="unused", le="2.5"}', values: 0+0x20}
      - {series: 'streamreg_predict_duration_seconds_bucket{job="unused", le="+Inf"}', values: 0+0x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="StreamregPredictSlow", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="StreamregPredictSlow", alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{job="slow"}', value: 1}
