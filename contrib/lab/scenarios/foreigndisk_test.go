//go:build lab

package scenarios

import (
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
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

// proveMountAndDetach shows that a file outlasts an unmount of the volume, which must be mounted on place.
func (u user) proveMountAndDetach(name, place string) {
	u.t.Helper()
	u.writeNote(place)
	u.unmount(place)

	u.mount(name, place)
	u.checkNote(place)
	u.unmount(place)
	u.detach(name)
}

func TestALUNWith4KSectorsIsFormattedAndMountedAgain(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	for _, fs := range []string{"ext4", "xfs"} {
		disk := s.NewDisk(lab.DiskSpec{Size: xfsSize, Sector: 4096})
		device := u.attach(array.put(fs, disk), "--exclusive", "--directory", place, "--fs", fs, "--format")
		equal(t, "the sector size", u.number("blockdev", "--getss", device), 4096)
		u.proveMountAndDetach(fs, place)
		checkSound(t, s, disk, fs)
	}
}

func TestExt2AndExt3Mount(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	for _, fs := range []string{"ext2", "ext3"} {
		v, disk := array.blank(fs, fs)
		u.Must("mkfs."+fs, "-q", disk.File)
		u.attach(v, "--directory", place)
		u.proveMountAndDetach(fs, place)
		checkSound(t, s, disk, fs)
	}
}

func TestAFilesystemThatDoesNotFitItsLUNOrHostIsRefusedWithTheCause(t *testing.T) {
	const (
		copyOfLarger = `size=$(stat -c %s "$1"); truncate -s $((size * 3)) "$1"; mkfs.$2 -q "$1"; truncate -s "$size" "$1"`
		journal      = `truncate -s 8M "$1.log"; log=$(losetup --find --show "$1.log"); trap 'losetup -d "$log"; rm "$1.log"' EXIT
			mkfs.ext4 -q -b 4096 -O journal_dev "$log"; mkfs.ext4 -q -b 4096 -J device="$log" "$1"`
	)
	for name, c := range map[string]struct {
		fs, make    string
		sector      int
		kind, cause string
	}{
		"ext4 from a larger LUN":      {"ext4", copyOfLarger, 512, "NotBlank", "the LUN has shrunk"},
		"xfs from a larger LUN":       {"xfs", copyOfLarger, 512, "NotBlank", "the LUN has shrunk"},
		"ext4 for smaller sectors":    {"ext4", `mkfs.ext4 -q -b 1024 "$1"`, 4096, "Unsupported", "sectors of 4096 bytes"},
		"xfs for smaller sectors":     {"xfs", `mkfs.xfs -q -s size=512 "$1"`, 4096, "Unsupported", "sectors of 4096 bytes"},
		"ext4 for larger pages":       {"ext4", `mkfs.ext4 -q -F -b 65536 "$1"`, 512, "Unsupported", "blocks of 65536 bytes"},
		"ext4 with an absent journal": {"ext4", journal, 512, "Unsupported", "journal is on another device"},
	} {
		t.Run(name, func(t *testing.T) {
			s, u := begin(t)
			disk := s.NewDisk(lab.DiskSpec{Size: xfsSize, Sector: c.sector})
			u.Shell(c.make, disk.File, c.fs)
			u.attach(newShelf(s).put("db", disk))

			refused(t, u.tryMount("db", u.newPlace()), c.kind, c.cause)
			u.detach("db")
		})
	}
}
