# Scrapes a managed group whose machines each run a server and a coordinator. Put your own hosts in.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alert for a process that cannot be scraped expects this name.
  - job_name: ruvio
    static_configs:
      - targets: ["db1:9121", "db2:9121", "db3:9121"]
        labels: { process: server }
      - targets: ["db1:9122", "db2:9122", "db3:9122"]
        labels: { process: coordinator }
