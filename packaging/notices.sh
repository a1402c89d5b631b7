#!/bin/sh
# Prints the licences and notices of all that is linked into the named Go packages.
set -eu

echo "These programs contain the Go standard library and the modules below, under these terms."

# A package may bring terms of its own, so look in each directory from it up to its module's.
packages=$(go list -deps -f '{{with .Module}}{{if and (not .Main) (not .Replace)}}{{.Path}}@{{.Version}}	{{.Dir}}	{{$.Dir}}{{end}}{{end}}' "$@")
files=$(echo "$packages" | while IFS='	' read -r module root dir; do
	found=
	while [ "${#dir}" -ge "${#root}" ]; do
		for file in "$dir"/LICEN[CS]E* "$dir"/Licen[cs]e* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/PATENTS*; do
			[ ! -f "$file" ] || { found=yes && printf '%s\t%s\n' "$module${file#"$root"}" "$file"; }
		done
		dir=${dir%/*}
	done
	[ -n "$found" ] || { echo "$0: $module has no licence file" >&2 && exit 1; }
done)

# Debian's Go keeps no copy in GOROOT. x/sys has the same terms.
go=$(go env GOROOT)/LICENSE
[ -f "$go" ] || go=$(go list -m -f '{{.Dir}}' golang.org/x/sys)/LICENSE

printf '%s\t%s\n%s\n' "Go $(go env GOVERSION)" "$go" "$files" | LC_ALL=C sort -u | while IFS='	' read -r title file; do
	printf '\n======== %s\n\n' "$title"
	tr -d '\r' <"$file"
done
