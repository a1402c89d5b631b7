#!/bin/sh
# Makes the disk images in this directory. It needs root, e2fsprogs, xfsprogs, attr and bzip2.
# An image that is copied while it is mounted is what another host reads, and what a power loss leaves.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
disk=$work/disk
root=$work/root
mkdir "$root"

save() { bzip2 -9 <"$disk" >"$1.bz2"; }
attach() { mount -o loop "$disk" "$root"; }

# As markMounted does.
mark() {
	setfattr -n trusted.lund.mount -v "$1" "$root"
	mount -o remount,ro "$root"
	mount -o remount,rw "$root"
	touch "$root"
	sync "$root"
}

for fs in ext2 ext4; do
	rm -f "$disk"
	truncate --size 4M "$disk"
	mkfs.$fs -q "$disk"
	attach
	save $fs-mounted
	umount "$root"
	save $fs-unmounted
	attach
	save $fs-remounted
	umount "$root"
done

rm "$disk"
truncate --size 16M "$disk"
mkfs.xfs -q --unsupported "$disk"
save xfs-new
attach
mark inline
save xfs-mounted
fsfreeze --freeze "$root"
fsfreeze --unfreeze "$root"
save xfs-covered

setfattr -n user.big -v "$(printf %02000d 0)" "$root"
mark extents
umount "$root"
save xfs-unmounted

# Records are padded to the stripe unit, so few are needed to go around this log, and it compresses well.
rm "$disk"
truncate --size 32M "$disk"
mkfs.xfs -q --unsupported -l su=64k "$disk"
attach
for n in $(seq 60); do
	setfattr -n "user.$n" -v "$(printf %04000d 0)" "$root"
	ln -s "$(printf %01000d 0)" "$root/$n" # takes a block, so that the attributes' extents do not merge
done
mark btree
for n in $(seq 200); do
	touch "$root"
	sync "$root"
done
save xfs-wrapped-mounted
umount "$root"
save xfs-wrapped-unmounted
rm -r "$work"
