#!/bin/sh
# What every pod runs; $1 is its name. It prints the files that it finds on its volume, and then counts
# into a file of its own, reading each number back past the page cache. Any error ends the pod.
set -eu
trap 'exit 0' TERM
cd /data

for file in *.count; do
	# shellcheck disable=SC2046
	[ ! -e "$file" ] || echo found "${file%.count}" $(cat "$file")
done

n=0
while :; do
	n=$((n + 1))
	echo $n >>"$1.count"
	dd if=/dev/null of="$1.count" conv=notrunc,fsync status=none
	[ "$(dd if="$1.count" bs=4096 iflag=direct status=none | tail -n 1)" = $n ]
	echo wrote $n
	sleep 1
done
