#!/bin/sh
unset DIBS_HOME

# Any other argument is an upgrade's. The data in /var/lib/dibs is never deleted.
case "$1" in
remove | 0)
	# Only the package's own service: one that was installed from another copy of dibs has a unit in /etc.
	[ -e /etc/systemd/system/dibs.service ] || /usr/bin/dibs service uninstall --force
	;;
esac
exit 0
