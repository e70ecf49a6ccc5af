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
gpu:
  probe_timeout: 8s
  exempt: [] # for example [ollama, "jupyter*"]
  idle_memory: [] # for example ["0=3G"]
