# An example config with every key at its default. docs/config.md describes them.

# Read by each command.
lane: ""
autostart: true
device_ids: index
kill_grace: 10s
leftovers:
  ignore: [ssh-agent, gpg-agent, dirmngr, keyboxd, scdaemon, dbus-daemon, dbus-launch, git-credential-cache--daemon]

# Read by the coordinator when it starts. After a change, run: dibs stop
box: ""
cards: 0
lease_ttl: 10s
log_level: info
queue:
  limit: 10000
history:
  keep: 100000
store:
  quota: 2G
  # The rest of this section, and the next, are for a lab, as docs/lab.md describes.
  snapshot_every: 6h
  snapshot_keep: 8
  endpoints: [] # of your own etcd, for example ["https://etcd1:2379", "https://etcd2:2379"]
  ca_file: ""
  cert_file: ""
  key_file: ""
  prefix: ""
jobs:
  accept_remote: false
  log_limit: 100M
  keep_logs: 30d
lab:
  cert_lifetime: 90d
gpu:
  probe_timeout: 8s
  exempt: [] # for example [ollama, "jupyter*"]
  idle_memory: [] # for example ["0=3G"]
runtime:
  ollama: "" # for example http://127.0.0.1:11434
  command: ""
  programs: []
  gpu: []
  unload: false
  unload_command: ""

# Old lock files, as docs/legacy-locks.md describes. A key that is set here overrides what was stored with a lock.
legacy:
  locks: [] # for example [{path: /srv/gpu.lock, gpu: 0}]
  # pattern: '^(?P<pid>\d+),(?P<lane>\w+)'
  # template: '{lane} since {since}[ pid={pid} born={born}]'
  # file: owner
  # trust_pid: true
  # flock: false
  # stale_after: 1h
  # free_stale: false
