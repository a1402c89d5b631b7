#!/bin/sh
# Usage: node-disk.sh DISK OWNER SUITE KUBELET
# Builds a disk with what makes a guest a node: the kubelet, a Debian suite's containerd and runc, and an image. Needs root.
#
# It is a disk of its own so that the lab's image stays stock Debian. The cache is keyed by this file, the suite and kubelet.
set -eu
out=$1 owner=$2 suite=$3 kubelet=$4
PATH=$PATH:/usr/sbin:/sbin

work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' HUP INT TERM
chmod 755 "$work"
cd "$work"

# The mirror is chosen as in ../image.sh. The programs must be those of the guests' suite, whatever this machine runs.
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
mirror=
if grep -qx ID=debian /etc/os-release; then
	mirror=$(cat /etc/apt/sources.list.d/debian*.sources /etc/apt/sources.list.d/debian*.list /etc/apt/sources.list 2>/dev/null |
		grep -E '^(URIs:|deb )' | grep -oE '[a-z+]*(https?|file):[^ ]+' | grep -v security | head -n 1)
fi
{
	echo 'Acquire::Retries "3";'
	apt-config dump | grep -iE '^Acquire::(Check-Valid-Until|Check-Date|https?::Proxy)' || true
} >apt.conf
mmdebstrap --variant=extract --architectures=amd64 --include=containerd,runc,busybox-static \
	--keyring="$keyring" --aptopt="$work/apt.conf" \
	"$suite" debian ${mirror:+"deb [signed-by=$keyring] $mirror $suite main"}

# Usage: copy_program NAME DIRECTORY
# Debian has moved programs between these directories, and leaves links in the old places.
copy_program() {
	for file in "debian/usr/bin/$1" "debian/usr/sbin/$1" "debian/bin/$1"; do
		if [ -f "$file" ] && [ ! -L "$file" ]; then
			cp "$file" "$2"
			return
		fi
	done
	echo "the packages of $suite have no program $1" >&2
	return 1
}

mkdir -p disk/bin
for program in containerd containerd-shim-runc-v2 ctr runc; do
	copy_program $program disk/bin/
done
install -m 755 "$kubelet" disk/bin/kubelet

# Guests can pull nothing, so one image of busybox is both the sandbox and the workload.
mkdir -p layer/bin image
copy_program busybox layer/bin/
for applet in sh cat dd sleep tail touch wc; do
	ln -s busybox layer/bin/$applet
done
tar -C layer -cf image/layer.tar bin
cat >image/config.json <<END
{
	"architecture": "amd64", "os": "linux",
	"config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 9999999 & wait"]},
	"rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <image/layer.tar | cut -d ' ' -f 1)"]}
}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:lab"], "Layers": ["layer.tar"]}]' >image/manifest.json
tar -C image -cf disk/busybox.tar manifest.json config.json layer.tar

mkfs.ext4 -q -O ^has_journal -d disk disk.img 512M
chown "$owner" disk.img
mv disk.img "$out"
