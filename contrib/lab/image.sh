#!/bin/sh
# Usage: image.sh DIRECTORY OWNER SUITE [PACKAGES]
# Builds the guests' disk and kernel from a Debian suite, with any further packages, separated by commas.
# It also unpacks the QEMU that runs them. Needs root.
#
# The cache is keyed by this file's hash, so any edit costs everyone a rebuild.
# What the lab itself adds to a guest lives in overlay/ and is copied in at boot.
set -eu
out=$1 owner=$2 suite=$3
PATH=$PATH:/usr/sbin:/sbin

packages=linux-image-amd64,systemd,systemd-sysv,udev,dbus,polkitd,kmod,procps,util-linux,busybox-static
packages=$packages,open-iscsi,multipath-tools,tgt,sg3-utils,lvm2,fdisk,e2fsprogs,xfsprogs,btrfs-progs,cryptsetup-bin
packages=$packages,iproute2,nftables,fio,jq,strace,tmux,rpm,python3-dbus,ansible-core${4:+,$4}
# From Debian 13 on, what reads /etc/crypttab is a package of its own.
[ "$suite" = bookworm ] || packages=$packages,systemd-cryptsetup

work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' HUP INT TERM
chmod 755 "$work"
root=$work/root

# A Debian machine knows a mirror that it can reach. With none, mmdebstrap takes its default.
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
uris=
if grep -qx ID=debian /etc/os-release; then
	uris=$(cat /etc/apt/sources.list.d/debian*.sources /etc/apt/sources.list.d/debian*.list /etc/apt/sources.list 2>/dev/null |
		grep -E '^(URIs:|deb )' | grep -oE '[a-z+]*(https?|file):[^ ]+' || true)
fi
main=$(echo "$uris" | grep -v security | head -n 1)
security=$(echo "$uris" | grep security | head -n 1)
{
	echo 'Acquire::Retries "3";'
	apt-config dump | grep -iE '^Acquire::(Check-Valid-Until|Check-Date|https?::Proxy)' || true
} >"$work/apt.conf"

# Usage: bootstrap SUITE DIRECTORY OPTION...
bootstrap() {
	from=$1 into=$2
	shift 2
	set -- "$@" --keyring="$keyring" --aptopt="$work/apt.conf" "$from" "$into"
	if [ -n "$main" ]; then
		set -- "$@" "deb [signed-by=$keyring] $main $from main"
		[ -z "$security" ] || set -- "$@" "deb [signed-by=$keyring] $security $from-security main"
	fi
	INITRD=No mmdebstrap "$@"
}

# Debian's initrd is slow to make and slow to boot, and is not used.
bootstrap "$suite" "$root" --variant=apt --architectures=amd64 --include="$packages" \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--essential-hook='mkdir -p "$1/etc/initramfs-tools"' \
	--essential-hook='chroot "$1" dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs' \
	--essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"'

# Guests have no network, and keep nothing of the build machine's.
rm -f "$root"/etc/apt/sources.list "$root"/etc/apt/sources.list.d/* "$root"/etc/apt/apt.conf.d/99mmdebstrap
: >"$root/etc/resolv.conf"
mkdir -p "$root/var/log/journal"
# Spares each boot the jobs that follow an update of /usr.
chroot "$root" ldconfig
touch "$root/etc/.updated" "$root/var/.updated"

mkdir -p "$work/image/initramfs"
cp "$root"/boot/vmlinuz-* "$work/image/kernel"
cp "$root/bin/busybox" "$work/image/initramfs/"
chroot "$root" modprobe -S "$(ls "$root/lib/modules")" --show-depends -a virtio_pci virtio_blk virtio_console crc32c_generic ext4 |
	awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", n++, $2 }' |
	while read -r order module; do
		cp "$root$module" "$work/image/initramfs/$order-${module##*/}"
	done
# Debian 13 compresses its modules, and the initramfs loads them with busybox.
find "$work/image/initramfs" -name '*.ko.xz' -exec unxz {} +
mkfs.ext4 -q -E lazy_itable_init=0 -d "$root" "$work/image/disk" 8G

# Linux patches its own code through a temporary breakpoint. Under QEMU 7.2's emulation the other CPU can run
# a translation that still has the breakpoint, and the guest dies with "int3". So the lab uses Debian 13's QEMU,
# with that release's libraries, whatever the build machine has.
bootstrap trixie "$work/image/qemu" --variant=extract --include=qemu-system-x86
cat >"$work/image/qemu/run" <<'END'
#!/bin/sh
usr=${0%/*}/usr
libraries=$usr/lib/$(uname -m)-linux-gnu
exec "$libraries"/ld-linux-*.so.* --library-path "$libraries" \
	"$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
END
chmod 755 "$work/image/qemu/run"

chown -R "$owner" "$work/image"
mv -T "$work/image" "$out"
