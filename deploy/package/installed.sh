#!/bin/sh
# Without systemd, as in a container, the first command starts a coordinator as usual.
[ -d /run/systemd/system ] || exit 0
unset DIBS_HOME

# dpkg passes "configure" and the last version, if there was one. rpm passes the number of versions that are now installed.
case "$1:${2-}" in
configure: | 1:)
	/usr/bin/dibs service install || echo "dibs: the package is installed, but its service is not set up; after that is mended, run: dibs service install" >&2
	;;
*)
	# Running jobs carry on.
	systemctl daemon-reload && systemctl try-restart dibs.service
	;;
esac
exit 0
