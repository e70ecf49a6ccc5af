#!/bin/sh
unset DIBS_HOME

# Any other argument is an upgrade's. The data in /var/lib/dibs is never deleted.
case "$1" in
remove | 0)
	# A service that runs another copy of dibs is not the package's.
	unit=/etc/systemd/system/dibs.service
	if ! grep -qs '^ExecStart=' $unit || grep -q '^ExecStart=/usr/bin/dibs ' $unit; then
		exec /usr/bin/dibs service uninstall --force
	fi
	;;
esac
