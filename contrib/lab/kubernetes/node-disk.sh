#!/bin/sh
# Builds the disk $1, for the owner $2, with what makes a guest a node: the kubelet $3, containerd and an image. Needs root.
#
# It is a disk of its own so that the lab's image stays stock Debian. The cache is keyed by this file's hash and kubelet's.
set -eu
out=$1 owner=$2 kubelet=$3
PATH=$PATH:/usr/sbin:/sbin

work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' HUP INT TERM
chmod 755 "$work"
cd "$work"

# The mirror is chosen as in ../image.sh. The programs must be Debian 12's, whatever this machine runs.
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
	bookworm debian ${mirror:+"deb [signed-by=$keyring] $mirror bookworm main"}

mkdir -p disk/bin
cp debian/usr/bin/containerd debian/usr/bin/containerd-shim-runc-v2 debian/usr/bin/ctr debian/usr/sbin/runc disk/bin/
install -m 755 "$kubelet" disk/bin/kubelet

# Guests can pull nothing, so one image of busybox is both the sandbox and the workload.
mkdir -p layer/bin image
cp debian/bin/busybox layer/bin/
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
