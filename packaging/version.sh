#!/bin/sh
# Prints the version of the checkout, in a form that dpkg sorts in the order of commits:
# 1.2.0 at the tag v1.2.0, 1.2.0+3.gabc1234 three commits later, 0.0.0+57.gabc1234 before any tag.
set -eu

if ! commit=$(git rev-parse --short HEAD 2>/dev/null); then
	echo 0.0.0+unknown
elif tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null); then
	count=$(git rev-list --count "$tag..HEAD")
	# 1.2.0~rc1 sorts before 1.2.0.
	release=$(echo "${tag#v}" | tr - '~')
	if [ "$count" = 0 ]; then echo "$release"; else echo "$release+$count.g$commit"; fi
else
	echo "0.0.0+$(git rev-list --count HEAD).g$commit"
fi
