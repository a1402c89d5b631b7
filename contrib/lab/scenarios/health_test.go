//go:build lab

package scenarios

import (
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestWatchFollowsAFlappingPath(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	watch := u.Start("lunctl", "watch")
	writer := u.StartWriter(u.attachWhole(db))
	watch.WaitForOutput("db: attached, healthy")

	for range 3 {
		target.StopPortal(lab.Portal1)
		u.waitFor("db", "degraded 2/3")

		target.StartPortal(lab.Portal1)
		u.waitStatus("db", "on all paths", func(s status) bool { return s.PathsUp == 3 })
	}

	// multipathd may fail the path once more, on a check that it began in the outage.
	got := u.waitFor("db", "degraded 3/3")
	equal(t, "the path", got.Paths[0].State, "flapping")
	contains(t, "the reason", got.Reason, "192.0.2.17")
	watch.WaitForOutput("flapping")
	equal(t, "outages that watch showed", strings.Count(watch.Peek().Stdout, "db: attached, degraded, 2/3") >= 3, true)
	writer.Finish()
	u.proveAndDetach(db, target)
	watch.WaitForOutput("db: detached")
}

func TestFailingMediumIsNotHealthy(t *testing.T) {
	s, u := begin(t)
	target, disk := s.NewTarget(lab.TargetSpec{LUNs: []int{}}), s.NewFragileDisk()
	target.Map(0, disk.Disk)
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db))

	disk.Break()

	u.waitStatus("db", "ill, with a reason", func(s status) bool { return s.Health != "healthy" && s.Reason != "" })
	equal(t, "a session has dropped", slices.ContainsFunc(u.Sessions(target.IQN), func(s lab.Session) bool { return s.State != "LOGGED_IN" }), false)

	disk.Mend()
	u.waitWhole(db, disk.Disk)
	writer.WaitForProgress()
	writer.Stop()
	u.proveAndDetach(db, target)
}
