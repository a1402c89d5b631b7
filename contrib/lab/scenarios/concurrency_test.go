//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

const crowd = 20

// Under emulation udev needs seconds for each path, so a crowd has only two each, and much time.
var crowdPortals = []string{lab.Portal1, lab.Portal2}

const crowdTimeout = 10 * time.Minute

func TestTwentyTargetsAtOnce(t *testing.T) {
	s, u := begin(t)
	var targets []*lab.Target
	var volumes []volume
	for i := range crowd {
		targets = append(targets, s.NewTarget(lab.TargetSpec{Portals: crowdPortals}))
		volumes = append(volumes, volumeOf(fmt.Sprint("v", i), targets[i], 0))
	}

	u.attachAtOnce(volumes)

	maps := u.Maps()
	for i, target := range targets {
		dm := maps[target.Disk(0).WWID]
		equal(t, "the device", u.Glob(volumes[i].device())[0].Real, dm.Device)
		equal(t, "paths in the map", len(dm.Disks), 2)
		equal(t, "sessions on the target", target.SessionCount(), 2)
	}
	u.detachAtOnce(volumes)
	for _, target := range targets {
		u.CheckClean(target)
	}
}

func TestTwentyLUNsOfOneTargetAtOnce(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: crowdPortals, LUNs: []int{}})
	var volumes []volume
	for lun := range crowd {
		target.Map(lun, s.NewDisk(lab.DiskSpec{}))
		volumes = append(volumes, volumeOf(fmt.Sprint("v", lun), target, lun))
	}

	u.attachAtOnce(volumes)

	equal(t, "sessions", u.sessionPortals(target.IQN), target.Portals)
	equal(t, "sessions on the target", target.SessionCount(), 2)
	maps := u.Maps()
	for _, v := range volumes {
		dm := maps[target.Disk(v.lun).WWID]
		equal(t, "the device", u.Glob(v.device())[0].Real, dm.Device)
		equal(t, "paths in the map", len(dm.Disks), 2)
	}
	u.detachAtOnce(volumes)
	u.CheckClean(target)
}

// attachAtOnce returns when all volumes have all their paths.
func (u user) attachAtOnce(volumes []volume) {
	u.t.Helper()
	u.atOnce(volumes, func(v volume) []string { return v.attachCommand("--timeout", crowdTimeout.String()) })
	u.scene.Within(crowdTimeout, "all paths", func() error {
		for _, s := range u.list() {
			if s.summary() != fmt.Sprintf("healthy %d/%[1]d", len(s.Portals)) {
				return fmt.Errorf("%+v", s)
			}
		}
		return nil
	})
}

func (u user) detachAtOnce(volumes []volume) {
	u.t.Helper()
	u.atOnce(volumes, func(v volume) []string {
		return []string{"lunctl", "detach", "--timeout", crowdTimeout.String(), v.name}
	})
}

func (u user) atOnce(volumes []volume, command func(volume) []string) {
	u.t.Helper()
	var calls []*lab.Process
	for _, v := range volumes {
		calls = append(calls, u.StartCommand(lab.Command{Args: command(v), Timeout: crowdTimeout + time.Minute}))
	}
	var slowest lab.Result
	for _, call := range calls {
		r := call.Wait()
		succeeded(u.t, r)
		if r.Took > slowest.Took {
			slowest = r
		}
	}
	u.t.Logf("the slowest of %d calls to %s took %s", len(calls), slowest.Args[1], slowest.Took.Round(time.Second))
}

func TestBusctlTreeDuringAttaches(t *testing.T) {
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1, 2, 3}}), s.NewStallingPortal(lab.Portal1)
	var volumes []volume
	for lun := range 3 {
		volumes = append(volumes, volumeOf(fmt.Sprint("v", lun), target, lun).via(lab.Portal2, lab.Portal3))
	}
	stuck := u.Start(volumeOf("stuck", target, 3).via(slow.Portal).attachCommand()...)
	slow.WaitForLogin()
	pid := u.daemonPID()

	walker := u.Start("sh", "-c", "while busctl tree --list "+busName+"; do :; done")
	walker.WaitForOutput("stuck")
	u.atOnce(volumes, func(v volume) []string { return v.attachCommand() })

	walker.WaitForOutput("v2")
	if r := walker.Peek(); r.Exited {
		t.Fatalf("busctl tree failed: %s", r.Stderr)
	}
	walker.Stop(syscall.SIGKILL)
	slow.Release()
	succeeded(t, stuck.Wait())
	equal(t, "lund's process", u.daemonPID(), pid)

	u.detachAtOnce(append(volumes, volume{name: "stuck"}))
	if tree := u.Must("busctl", "tree", "--list", busName); strings.Contains(tree, "stuck") {
		t.Fatalf("a detached volume is still on the bus:\n%s", tree)
	}
	u.CheckClean(target)
}

func TestAttachGoesOnWithoutItsCaller(t *testing.T) {
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{}), s.NewStallingPortal(lab.Portal1)
	db := volumeOf("db", target, 0).via(slow.Portal)
	attach := u.Start(db.attachCommand()...)
	slow.WaitForLogin()

	attach.Stop(syscall.SIGKILL)
	slow.Release()

	u.waitFor("db", "healthy 1/1")
	u.proveAndDetach(db, target)
}
