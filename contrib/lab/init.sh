#!/busybox sh
# shellcheck shell=sh
# The first process of a guest: mounts the disk, adds the lab's files at the first boot, and starts systemd.
set -e
/busybox mkdir -p /dev /disk
/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do
	/busybox insmod "$module"
done
/busybox mount -t ext4 /dev/vda /disk

if [ ! -e /disk/usr/local/sbin/lab-agent ]; then
	/busybox cp -R /overlay/. /disk/
	units=/disk/etc/systemd/system
	/busybox ln -s ../lab-agent.service $units/multi-user.target.wants/
	# The stock tgt would listen on the host's side. The others only take time.
	for unit in tgt.service getty.target apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
		e2scrub_all.timer e2scrub_reap.service fstrim.timer fio.service; do
		/busybox ln -sf /dev/null $units/$unit
	done
fi
/busybox mount --move /dev /disk/dev
exec /busybox switch_root /disk /lib/systemd/systemd
