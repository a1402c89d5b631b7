package multipath

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
)

// show gives map "a" these paths in the kernel, and this state in multipathd.
func (d *fakeDaemon) show(paths map[string]host.MapPath, state string) {
	d.change(func() { d.states["a"] = state })
	d.report(host.Map{WWID: "a", Queueing: true, Paths: paths})
}

var (
	activePath = map[string]host.MapPath{"sdb": {Active: true}}
	failedPath = map[string]host.MapPath{"sdb": {}}
)

// loseSettings has another volume's reconfigure, the second, find map "a" with these paths.
func loseSettings(t *testing.T, paths map[string]host.MapPath) *fakeDaemon {
	d := startWorkingMap(t, map[string]string{"b": "2,-"})
	d.show(paths, "0,-")
	d.set("b", minute)
	d.after(10*reviewInterval+time.Second, 2, "a", "60s")
	return d
}

func TestLostSettingsAreRestoredAsSoonAsTheMapIsBetterOff(t *testing.T) {
	for name, c := range map[string]struct {
		lostWith, later map[string]host.MapPath
		state           string
	}{
		"a path with a built-in value":   {nil, activePath, "2,3 chk"},
		"a path that is not checked yet": {nil, activePath, "0,off"},
		"a disk that has failed again":   {nil, failedPath, "0,10 sec"},
		"a failed path that is back":     {failedPath, activePath, "2,-"},
		"a failed path, not yet checked": {failedPath, activePath, "0,off"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := loseSettings(t, c.lostWith)

				d.show(c.later, c.state)

				d.after(moment, 3, "a", "60s")
				d.after(time.Hour, 3, "a", "60s")
			})
		})
	}
}

func TestSettingsThatAFailedDiskDoesNotRestoreWaitForAWorkingPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := loseSettings(t, nil)
		d.show(failedPath, "0,-")
		d.after(time.Hour+time.Second, 3, "a", "60s")
		d.show(activePath, "2,-")
		d.after(moment, 4, "a", "60s")
	})
}

func TestSettingsThatSomeoneElsesReconfigureLostAreRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)
		d.show(nil, "0,-")
		d.show(activePath, "2,3 chk")
		d.after(moment, 2, "a", "60s")
	})
}

func TestAMapThatMultipathdHasNotCheckedYetIsNotInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{})
		d.set("a", minute)
		d.show(activePath, "0,-")
		d.after(time.Second, maxReconfigures, "a", "unknown")
	})
}
