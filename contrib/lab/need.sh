#!/bin/sh
# Installs those of the named Debian packages that this machine lacks, and says which.
set -eu

if ! command -v apt-get >/dev/null; then
	echo "This machine has no apt. Going on in the hope that it has: $*" >&2
	exit
fi

missing=
for package; do
	[ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
		missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing with ${sudo:+sudo }apt-get:$missing" >&2
# One broken third-party source should not stop the install.
$sudo apt-get update -qq || true
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 $missing
