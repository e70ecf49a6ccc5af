#!/bin/sh
# Boots this system's systemd on a throwaway copy of its files. Run it as pid 1 of new namespaces of every kind but user.
# $1 is an empty folder for the mounts, and the rest are folders to share with the host.
set -eu
scratch=$1
shift
mount --make-rprivate /
mount -t tmpfs none "$scratch"
mkdir "$scratch/upper" "$scratch/work" "$scratch/root"
mount -t overlay -o "lowerdir=/,upperdir=$scratch/upper,workdir=$scratch/work" none "$scratch/root"
cd "$scratch/root"

# The kernel's settings are the host's, so they are read-only.
mount -t proc none proc
mount -o bind,ro proc/sys proc/sys
mount -t sysfs -o ro none sys
mount -t cgroup2 none sys/fs/cgroup
for fresh in run dev; do mount -t tmpfs -o mode=755 none $fresh; done
for fresh in tmp var/tmp; do mount -t tmpfs none $fresh; done
for device in null zero random urandom tty; do
	touch dev/$device
	mount --bind /dev/$device dev/$device
done
mkdir -m 1777 dev/shm
ln -s /proc/self/fd dev/fd
ln -s /proc/self/fd/0 dev/stdin
for shared; do
	mkdir -p ".$shared"
	mount --bind "$shared" ".$shared"
done
ip link set lo up

# None of the host's services start, and nothing of a dibs that it may have is left.
rm -rf etc/systemd/system lib/systemd/system/*.wants lib/systemd/system-generators etc/dibs var/lib/dibs usr/local/bin/dibs usr/local/libexec/dibs
mkdir -p etc/systemd/system/multi-user.target.wants
for target in sysinit basic multi-user; do printf '[Unit]\nDefaultDependencies=no\n' >etc/systemd/system/$target.target; done
ln -s /lib/systemd/system/systemd-journald.service etc/systemd/system/multi-user.target.wants/
ln -s /dev/null etc/systemd/system/systemd-journald-audit.socket
# Any content keeps systemd from taking this for a first boot, and enabling everything.
echo 0123456789abcdef0123456789abcdef >etc/machine-id

pivot_root . mnt
umount -l /mnt
export container=dibs-test
exec /lib/systemd/systemd --unit=multi-user.target
