//go:build lab

package scenarios

import (
	"strings"
	"testing"
)

func TestAnXFSCloneMountsBesideItsOrigin(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	origin, originDisk := array.used("origin", "xfs")
	clone, cloneDisk := array.blank("clone", "xfs")
	u.Must("dd", "if="+originDisk.File, "of="+cloneDisk.File, "bs=4M", "conv=notrunc,sparse")

	u.attach(origin, "--directory", place+"/origin")
	u.attach(clone, "--directory", place+"/clone")

	u.checkNote(place + "/clone")
	u.Must("rm", place+"/clone/note")
	u.checkNote(place + "/origin")
	for _, name := range []string{"origin", "clone"} {
		u.unmount(place + "/" + name)
		u.detach(name)
	}
	checkSound(t, s, cloneDisk, "xfs")
}

func TestAnExt4FromANewerHostMountsUnlessItNeedsWhatThisHostLacks(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	newer := func(name, change string) volume {
		v, disk := array.used(name, "ext4")
		u.Shell(`printf "$2" | debugfs -w -f - "$1"`, disk.File, change)
		u.attach(v)
		return v
	}
	newer("clean", `feature FEATURE_C20\n`)
	newer("damaged", `set_super_value state 3\nfeature FEATURE_C20\n`)

	u.mount("clean", place)
	u.checkNote(place)
	u.writeNote(place)
	u.unmount(place)
	refused(t, u.tryMount("damaged", place), "Unsupported", "upgrade e2fsprogs")

	newer("incompatible", `feature FEATURE_I30\n`)
	r := u.tryMount("incompatible", place)
	equal(t, "the status for a feature that the kernel lacks", r.Code, 1)
	contains(t, "the error", r.Stderr, "newer")
}

func TestAFormatUsesOnlyFeaturesThatOlderHostsKnow(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	for fs, c := range map[string]struct {
		show         string
		has, hasNone []string
	}{
		"ext4": {`dumpe2fs -h "$1"`, []string{"has_journal", "extent", "metadata_csum"}, []string{"orphan_file", "metadata_csum_seed"}},
		"xfs":  {`xfs_info "$1"`, []string{"crc=1", "nrext64=0"}, []string{"exchange=1", "parent=1", "metadir=1"}},
	} {
		v, disk := array.blank(fs, fs)
		u.attach(v, "--directory", place, "--fs", fs, "--format", "--auto-detach")
		u.unmount(place)

		features := u.Shell(c.show, disk.File)
		contains(t, "the features", features, c.has...)
		for _, feature := range c.hasNone {
			equal(t, feature, strings.Contains(features, feature), false)
		}
		checkSound(t, s, disk, fs)
	}
}
