package multipath

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// keptMap is a map with a ride-out of a minute and one working path, whose flag keepQueueing looks after.
type keptMap struct {
	*machine
	multipathd *fakeDaemon
}

// The path as the kernel shows it.
const (
	pathWorks  = "8:16 A 0"
	pathFailed = "8:16 F 1"
	noDisk     = ""
)

func keepAMap(t *testing.T) keptMap {
	m := keptMap{newMachine(t), startDaemon(t, map[string]string{"36": "2,-"})}
	m.rideOuts = m.multipathd.rideOuts
	m.addMap(1)
	m.Put("dev/block", files{"8:16": "-> ../../block/sdb"})
	var group sync.WaitGroup
	group.Go(func() { m.keepQueueing(t.Context(), func(host.Event) { m.observe() }) })
	t.Cleanup(group.Wait)
	m.SetRideOut("36", minute)
	m.become(queueIfNoPath, pathWorks, "2,-")
	m.sendsAfter(moment)
	return m
}

func (m keptMap) observe() {
	_, err := m.Map("36")
	if err != nil {
		m.t.Error(err)
	}
}

// changeUnseen gives the map this flag and path in the kernel, and this state in multipathd.
func (m keptMap) changeUnseen(flag, path, state string) {
	m.multipathd.change(func() { m.multipathd.states["36"] = state })
	m.lock.Lock()
	defer m.lock.Unlock()
	m.devices[uuid].Params = flag + " " + path
}

func (m keptMap) become(flag, path, state string) {
	m.changeUnseen(flag, path, state)
	m.observe()
}

func (m keptMap) loseSettings() {
	m.become(queueIfNoPath, noDisk, "0,-")
	m.rideOuts.wake()
	m.sendsAfter(moment)
}

func (m keptMap) putOffReconfigures() { m.multipathd.change(func() { m.multipathd.overridden = true }) }

// sendsAfter lets fake time pass, and then checks the messages that the kernel has had.
func (m keptMap) sendsAfter(wait time.Duration, messages ...string) {
	m.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	var log []string
	for _, text := range messages {
		log = append(log, "kernel: "+text)
	}
	m.check(nil, "", log...)
}

func TestAWorkingMapQueuesAgainWithoutWaitingForMultipathd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.loseSettings()
		m.multipathd.change(func() { m.multipathd.away = true })

		m.become("0", pathWorks, "2,-")

		m.sendsAfter(0, queueIfNoPath)
		m.sendsAfter(time.Hour)
	})
}

func TestAWorkingMapThatMultipathdHasForgottenQueuesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.multipathd.change(func() { delete(m.multipathd.states, "36") })
		m.devices[uuid].Params = pathWorks

		m.observe()

		m.sendsAfter(moment, queueIfNoPath)
	})
}

func TestTheCountdownOutlastsTheReloadThatRemovesADisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.become(queueIfNoPath, pathFailed, "0,-")
		m.rideOuts.wake()
		m.sendsAfter(10 * time.Second)

		m.become("0", noDisk, "0,-")

		m.sendsAfter(49*time.Second, queueIfNoPath)
		m.sendsAfter(2*time.Second, failIfNoPath)
	})
}

func TestTheCountdownStartsAgainAfterAPathHasWorkedUnseen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.become(queueIfNoPath, pathFailed, "0,-")
		m.rideOuts.wake()
		m.sendsAfter(50 * time.Second)

		m.become(queueIfNoPath, "8:16 F 2", "0,-")

		m.sendsAfter(59 * time.Second)
		m.sendsAfter(time.Second, failIfNoPath)
	})
}

func TestANewProcessTakesOverAMapThatHasLostItsSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.putOffReconfigures()
		m.rideOuts.mu.Lock()
		m.rideOuts.requests["36"] = &request{rideOut: minute}
		m.rideOuts.mu.Unlock()
		m.become(queueIfNoPath, pathWorks, "1,-")
		m.sendsAfter(time.Hour)

		m.become("0", pathWorks, "1,-")

		m.sendsAfter(0, queueIfNoPath)
	})
}

func TestARideOutRunsOutAlthoughTheSettingsAreLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.become(queueIfNoPath, noDisk, "0,50 sec")
		m.sendsAfter(30 * time.Second)

		m.loseSettings()

		m.sendsAfter(59 * time.Second)
		m.sendsAfter(time.Second, failIfNoPath)
		m.sendsAfter(time.Hour)
	})
}

func TestANewRideOutAppliesAlthoughTheSettingsAreLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.loseSettings()
		m.sendsAfter(time.Hour, failIfNoPath)

		m.SetRideOut("36", 2*minute)
		m.sendsAfter(moment, queueIfNoPath)
		m.sendsAfter(119 * time.Second)
		m.sendsAfter(time.Second, failIfNoPath)

		m.SetRideOut("36", volume.Forever)
		m.sendsAfter(24*time.Hour, queueIfNoPath)

		m.SetRideOut("36", 0)
		m.sendsAfter(moment, failIfNoPath)
	})
}

func TestALongerRideOutCountsWhileItsReconfigureIsPutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.loseSettings()
		m.putOffReconfigures()

		m.SetRideOut("36", 10*minute)

		m.sendsAfter(9 * time.Minute)
		m.sendsAfter(2*time.Minute, failIfNoPath)
	})
}

func TestTheRideOutHoldsHoweverLongTheReconfigureIsPutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.loseSettings()
		m.putOffReconfigures()
		m.become("0", pathWorks, "1,-")
		m.sendsAfter(time.Hour, queueIfNoPath)

		// Another reload, and the path fails before lund looks.
		m.become("0", pathFailed, "0,-")

		m.sendsAfter(0, queueIfNoPath)
		m.sendsAfter(59 * time.Second)
		m.sendsAfter(time.Second, failIfNoPath)
	})
}

func TestTheCountdownStartsAgainWhenTheMapHasBeenBetterOff(t *testing.T) {
	for name, c := range map[string]struct {
		path  string
		lasts time.Duration
	}{
		"a working path": {pathWorks, time.Hour},
		"a disk whose reload has reset the failures": {"8:16 F 0", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := keepAMap(t)
				m.loseSettings()
				m.multipathd.change(func() { m.multipathd.away = true })
				m.sendsAfter(50 * time.Second)

				m.become(queueIfNoPath, c.path, "0,-")
				m.sendsAfter(c.lasts)
				m.become(queueIfNoPath, noDisk, "0,-")

				m.sendsAfter(59 * time.Second)
				m.sendsAfter(time.Second, failIfNoPath)
			})
		})
	}
}

func TestTheCountdownSparesAMapWhosePathIsBackUnseen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := keepAMap(t)
		m.loseSettings()

		m.changeUnseen(queueIfNoPath, pathWorks, "0,-")

		m.sendsAfter(time.Hour)
	})
}

// Looks at a map run side by side, so an older one may have been reported last.
func TestAWorkingPathOutweighsACountdownThatHasEnded(t *testing.T) {
	q := request{rideOut: minute, applied: &host.AppliedRideOut{Asked: minute, InForce: minute}}
	q.queueing = kernelQueueing{lundCountsDown: true, countdownStart: time.Now().Add(-time.Hour)}
	for hasActivePath, want := range map[bool]string{true: "", false: failIfNoPath} {
		if got := q.queueingMessage(queueingState{queues: true, hasActivePath: hasActivePath}); got != want {
			t.Errorf("with an active path (%t) the message is %q, want %q", hasActivePath, got, want)
		}
	}
}

func TestTheFlagIsLeftAlone(t *testing.T) {
	for name, happens := range map[string]func(keptMap){
		"while multipathd times an outage": func(m keptMap) { m.become(queueIfNoPath, pathFailed, "0,50 sec") },
		"once multipathd has given up":     func(m keptMap) { m.become("0", pathFailed, "0,off") },
		"if multipathd had given up before it lost the settings": func(m keptMap) {
			m.become(queueIfNoPath, noDisk, "0,5 sec")
			m.become("0", noDisk, "0,-")
		},
		"if someone ends the queueing that lund counts down": func(m keptMap) {
			m.loseSettings()
			m.become("0", noDisk, "0,off")
		},
		"if multipathd does not read lund's file": func(m keptMap) {
			m.multipathd.change(func() { m.multipathd.loaded, m.multipathd.overridden = "", true })
			m.become(queueIfNoPath, noDisk, "0,-")
		},
		"if a disk goes after the ride-out has ended": func(m keptMap) {
			m.become(queueIfNoPath, pathFailed, "0,5 sec")
			m.become("0", pathFailed, "0,off")
			m.become("0", noDisk, "0,-")
		},
		"after StopQueueing": func(m keptMap) {
			m.loseSettings()
			m.setStopped("36", true)
			m.become("0", pathWorks, "2,-")
		},
		"while a change to 0 is pending": func(m keptMap) {
			m.loseSettings()
			m.SetRideOut("36", 0)
			m.become("0", pathWorks, "2,off")
		},
		"if multipathd has ended the queueing as it stopped": func(m keptMap) {
			m.multipathd.change(func() { m.multipathd.away = true })
			m.become("0", pathWorks, "2,off")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := keepAMap(t)
				happens(m)
				m.sendsAfter(time.Hour)
			})
		})
	}
}
