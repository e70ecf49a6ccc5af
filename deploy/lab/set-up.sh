#!/bin/sh
# Makes a lab of three boxes, or more, that have dibs installed. It is safe to repeat.
#
#     sh set-up.sh atlas borg cray
#
# Each name must reach that box, from here by SSH and from the others on port 7420. You need sudo there, with no password.
set -eu
[ $# -gt 0 ] || { echo "usage: sh set-up.sh BOX..." >&2; exit 2; }
founder=$1

for box; do
	# A config that the box has already is left as it is.
	ssh "$box" 'ls /etc/dibs/config.* >/dev/null 2>&1 || sudo install -D -m 644 /dev/stdin /etc/dibs/config.yaml' <"$(dirname "$0")/config.yaml"
	ssh "$box" sudo dibs service install
	if [ "$box" = "$founder" ]; then
		ssh "$box" sudo dibs lab init --listen "$box:7420"
	elif ! ssh "$founder" dibs lab members --json | grep -qF "\"$box:7420\""; then
		ssh "$founder" sudo dibs lab invite | ssh "$box" sudo dibs lab join - --listen "$box:7420"
	fi
done
ssh "$founder" dibs lab members
