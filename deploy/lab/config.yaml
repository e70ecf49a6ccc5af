# /etc/dibs/config.yaml, the same on each box of the lab that set-up.sh makes.
jobs:
  # Run the jobs that are submitted on the other boxes. Each user needs the same name, and the same folders, on all of them.
  accept_remote: true
store:
  # A backup in /var/lib/dibs/data/snapshots every hour, for two days.
  snapshot_every: 1h
  snapshot_keep: 48
