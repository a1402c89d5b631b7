//go:build lab

package scenarios

import (
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestResizeWithAPathAway(t *testing.T) {
	const grown = 2 * lab.DefaultSize
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	writer := u.StartWriter(u.attachWhole(db))
	equal(t, "the size before the LUN grows", u.number("lunctl", "resize", "db"), lab.DefaultSize)
	target.StopPortal(lab.Portal3)
	u.waitFor("db", "degraded 2/3")

	disk.Resize(grown)

	equal(t, "what resize prints", u.number("lunctl", "resize", "db"), grown)
	equal(t, "the device's size", u.number("blockdev", "--getsize64", db.device()), grown)

	target.StartPortal(lab.Portal3)
	u.waitWhole(db, disk)
	for _, name := range u.Maps()[disk.WWID].Disks {
		equal(t, "the size of "+name, u.number("blockdev", "--getsize64", "/dev/"+name), grown)
	}
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestGrowthIsFollowedUnaskedButShrinkingNever(t *testing.T) {
	const grown = 2 * lab.DefaultSize
	s, u := begin(t)
	u.configure(`check_interval = "3s"`)
	target := s.NewTarget(lab.TargetSpec{})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	u.attachWhole(db)

	disk.Resize(grown)
	u.waitStatus("db", "grown", func(s status) bool { return s.Size == grown })

	disk.Resize(lab.DefaultSize)
	refused(t, u.Run("lunctl", "resize", "db"), "WrongDisk", "shrunk")
	equal(t, "the device's size", u.number("blockdev", "--getsize64", db.device()), grown)

	disk.Resize(grown)
	u.waitWhole(db, disk)
	u.proveAndDetach(db, target)
}
