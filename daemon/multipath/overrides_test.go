package multipath

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const overrideLine = "no_path_retry " + overrideRetry

// startWorkingMap gives map "a" its ride-out with one reconfigure.
func startWorkingMap(t *testing.T, otherMaps map[string]string) *fakeDaemon {
	d := startDaemon(t, map[string]string{})
	d.change(func() { maps.Copy(d.states, otherMaps) })
	d.set("a", minute)
	d.show(activePath, "2,-")
	d.after(moment, 1, "a", "60s")
	return d
}

// restartInAnOutage returns a new process that finds the overrides in the drop-in.
func restartInAnOutage(t *testing.T) (*fakeDaemon, *rideOuts) {
	d := startWorkingMap(t, nil)
	d.show(failedPath, "0,60 sec")
	d.after(moment, 1, "a", "60s")
	return d, newRideOuts(d.log, d, d.onDisk(), d)
}

func (d *fakeDaemon) checkOverridesLoaded(want bool) {
	d.t.Helper()
	d.change(func() { checkLines(d.t, d.loaded, map[string]bool{overrideLine: want}) })
}

func TestAnOutageWritesTheOverridesAndCostsNoReconfigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)
		checkLines(t, d.text(), map[string]bool{overrideLine: false})

		d.show(failedPath, "0,60 sec")
		d.after(moment, 1, "a", "60s")
		config := ParseConfig(d.text())
		if !hasOverrides(config) || config.inSection("overrides", "flush_on_last_del") != oldKeepQueueing {
			t.Errorf("the drop-in holds:\n%s", d.text())
		}

		d.show(activePath, "2,15 chk")
		d.after(moment, 1, "a", "60s")
		checkLines(t, d.text(), map[string]bool{overrideLine: false})
		d.after(time.Hour, 1, "a", "60s")
	})
}

func TestOverridesThatMissedTheLossOfTheSettingsAreLoadedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)

		d.show(nil, "0,-")

		d.after(moment, 2, "a", "60s")
		d.checkOverridesLoaded(true)
		d.after(time.Hour, 2, "a", "60s")
	})
}

func TestOverridesAreUnloadedOnceTheOutageIsWellOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)
		d.show(failedPath, "0,60 sec")
		d.set("b", minute)
		d.after(time.Hour, 2, "a", "60s")

		d.show(activePath, "2,15 chk")

		d.after(unloadDelay-time.Second, 2, "a", "60s")
		d.checkOverridesLoaded(true)
		d.after(time.Hour, 3, "a", "60s")
		d.checkOverridesLoaded(false)
	})
}

func TestOverridesEndWithTheVolumeThatHadTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)
		d.set("b", minute)
		d.show(failedPath, "0,60 sec")
		d.after(time.Second, 2, "a", "60s")

		d.clear("a")

		checkLines(t, d.text(), map[string]bool{overrideLine: false})
	})
}

func TestADetachedVolumeLeavesNoEntryBesideTheOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, map[string]string{"b": "2,-"})
		d.set("b", minute)
		d.after(time.Second, 2, "b", "60s")
		d.show(failedPath, "0,60 sec")
		d.after(moment, 2, "a", "60s")

		d.clear("b")

		checkLines(t, d.text(), map[string]bool{overrideLine: true, `wwid "b"`: false})
	})
}

func TestOverridesThatWereInheritedEndWithTheLastVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, next := restartInAnOutage(t)

		next.clear("a")
		next.set("b", minute)
		_, err := next.writeFile(nil)

		ok(t, err)
		checkLines(t, d.text(), map[string]bool{overrideLine: false, `wwid "b"`: true})
	})
}

func TestOverridesEndWithTheMapThatHadTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.become(queueIfNoPath, noDisk, "0,60 sec")
		m.sendsAfter(moment)
		checkLines(t, m.multipathd.text(), map[string]bool{overrideLine: true})

		delete(m.devices, uuid)
		m.observe()

		m.sendsAfter(moment)
		checkLines(t, m.multipathd.text(), map[string]bool{overrideLine: false})
	})
}

func TestOtherMapsKeepTheirValuesUnderTheOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, map[string]string{
			"timed": "1,12 chk", "forever": "1,on", "none": "1,-", "fails-too": "1,7 chk", "loses-its-own": "1,9 chk",
			"never-up": "0,5 sec", "regains-a-path": "1,on", "had-lost-its-own": "1,-,1 " + queueIfNoPath, "unsafe\"": "1,on",
		})
		d.change(func() {
			d.states["fails-too"], d.states["loses-its-own"], d.states["new"] = "0,20 sec", "0,-", "1,"+overrideRetry+" chk"
			d.states["regains-a-path"] = "1,-,0"
		})

		d.show(failedPath, "0,60 sec")

		d.after(moment, 1, "a", "60s")
		d.change(func() { d.away = true })
		d.after(2*reviewInterval, 1, "a", "60s")
		others := map[string]string{
			"timed": "12", "forever": "queue", "none": "fail", "fails-too": "7", "loses-its-own": "9", "regains-a-path": "queue",
			"had-lost-its-own": "queue",
		}
		next := d.onDisk()
		repeatsItself := strings.Count(d.text(), `"a"`) > 1 || strings.Count(d.text(), "multipaths {") > 1
		if repeatsItself || !maps.Equal(next.overrides.otherMaps, others) || !maps.Equal(next.retries, map[string]string{"a": "15"}) {
			t.Errorf("the drop-in holds:\n%s", d.text())
		}
	})
}

func TestOverridesYieldToTheAdministrator(t *testing.T) {
	for theirs, want := range map[string][2]string{
		"devices {\ndevice {\n no_path_retry fail\n}\n}": {"", ""},
		"defaults {\n\tflush_on_last_del yes\n}":         {overrideRetry, ""},
		"defaults {\n#\tno_path_retry 5\n}":              {overrideRetry, oldKeepQueueing},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := startWorkingMap(t, nil)
			ok(t, os.WriteFile(filepath.Join(d.path, "../../../multipath.conf"), []byte(theirs), 0o600))

			d.show(failedPath, "0,60 sec")

			d.after(moment, 1, "a", "60s")
			config := ParseConfig(d.text())
			got := [2]string{config.inSection("overrides", "no_path_retry"), config.inSection("overrides", "flush_on_last_del")}
			if got != want {
				t.Errorf("with %q, the overrides have %q", theirs, got)
			}
		})
	}
}

func TestOverridesThatACrashLeftAreUnloadedEvenWithNoVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)
		d.show(nil, "0,-")
		d.after(time.Second, 2, "a", "60s")
		next := newRideOuts(d.log, d, d.onDisk(), d)

		next.clear("a")
		next.unloadAtExit(t.Context())

		d.checkOverridesLoaded(false)
	})
}

func TestWithdrawingTheOverridesKeepsLundsOwnEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, map[string]string{"theirs": "1,12 chk"})
		beforeOutage := d.text()
		d.show(failedPath, "0,60 sec")
		d.after(moment, 1, "a", "60s")
		checkLines(t, d.text(), map[string]bool{overrideLine: true})
		guard := &Maps{rideOuts: newRideOuts(d.log, d, d.onDisk(), d)}

		ok(t, guard.WithdrawOverrides())

		if d.text() != beforeOutage {
			t.Errorf("the drop-in holds:\n%s", d.text())
		}
	})
}

func TestLundCountsDownForAMapThatHasOnlyTheOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.loseSettings()
		m.putOffReconfigures()
		m.become(queueIfNoPath, pathWorks, "1,"+overrideRetry+" chk")
		m.sendsAfter(time.Hour)

		m.become(queueIfNoPath, pathFailed, "0,499995 sec")

		m.sendsAfter(time.Minute - moment)
		m.sendsAfter(2*moment, failIfNoPath)
	})
}

func TestLundCountsDownForAMapThatItFirstFindsInTheOverridesCountdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)

		m.become(queueIfNoPath, pathFailed, "0,399995 sec")

		m.sendsAfter(time.Minute - moment)
		m.sendsAfter(2*moment, failIfNoPath)
	})
}

func TestANewProcessKeepsTheOverridesUntilItHasSeenTheMaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, next := restartInAnOutage(t)

		for _, isKept := range []bool{true, false} {
			_, err := next.writeFile(nil)
			ok(t, err)
			checkLines(t, d.text(), map[string]bool{overrideLine: isKept})
			time.Sleep(reviewInterval + time.Second)
		}
	})
}

func TestALongRideOutIsNotTakenForTheOverrides(t *testing.T) {
	const threeDays = "259200"
	if parseQueueing("a,0,"+threeDays+" sec", defaultPolling)["a"].overridden {
		t.Error("a countdown of three days is")
	}
}
