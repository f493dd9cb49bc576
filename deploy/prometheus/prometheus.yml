global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# One scrape job for each streamreg job. A name that begins with "streamreg" lets StreamregDown fire for a job that
# has never been up.
scrape_configs:
  - job_name: streamreg-deliveries
    static_configs:
      - targets: ["deliveries:9470"]
  - job_name: streamreg-clicks
    static_configs:
      - targets: ["clicks:9470"]
