#!/bin/sh
# Makes a lab of three boxes, or more, that have dibs installed. It is safe to repeat.
#
#     sh set-up.sh atlas borg cray
#
# Run it on a machine outside the lab, or give addresses for names. You need SSH and sudo on each box, with no password,
# and the boxes must reach each other on port 7420.
set -eu
[ $# -gt 0 ] || { echo "usage: sh set-up.sh BOX..." >&2; exit 2; }
founder=$1

for box; do
	# A config that the box has already is left as it is.
	ssh "$box" 'ls /etc/dibs/config.* >/dev/null 2>&1 || sudo install -D -m 644 /dev/stdin /etc/dibs/config.yaml' <"$(dirname "$0")/config.yaml"
	ssh "$box" sudo dibs service install
	# Looked up here, because on Debian a box's own name is a loopback address.
	address=$(getent hosts "$box" | awk '{print $1 ~ /:/ ? "[" $1 "]" : $1; exit}')
	address=${address:-$box}:7420
	if [ "$box" = "$founder" ]; then
		ssh "$box" sudo dibs lab init --listen "$address"
	elif ! ssh "$founder" dibs lab members --json | grep -qF "\"$address\""; then
		ssh "$founder" sudo dibs lab invite | ssh "$box" sudo dibs lab join - --listen "$address"
	fi
done
ssh "$founder" dibs lab members
