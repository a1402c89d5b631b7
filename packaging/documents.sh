#!/bin/sh
# Prints the rest of nfpm.yaml's contents: the manual, and the README and man pages in the build directory $1.
# An RPM must mark them as documentation, and nfpm takes no pattern for that.
set -eu

document() {
	echo "  - {src: \"$1\", dst: \"$2\", packager: deb, file_info: *data}"
	echo "  - {src: \"$1\", dst: \"$2\", type: doc, file_info: *data}"
}

for page in "$1/README.md" docs/*.md; do
	document "$page" "/usr/share/doc/lund/${page##*/}"
done
for page in "$1"/man/*.gz; do
	name=${page%.gz}
	document "$page" "/usr/share/man/man${name##*.}/${page##*/}"
done
