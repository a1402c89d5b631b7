#!/bin/sh
# Prints nfpm's changelog for the version $1 and the maintainer $2. Both families want one; the history is in git.
set -eu

cat <<END
- semver: "$1-1"
  date: $(date --utc --date="@$SOURCE_DATE_EPOCH" +%FT%TZ)
  packager: "$2"
  deb: {urgency: medium, distributions: [stable]}
  changes:
    - note: "Version $1. See the git history for what changed."
END
