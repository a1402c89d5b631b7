package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/volume"
)

// becomesBecause waits one check_interval at most for a health with all paths up, and checks its reason.
func (w *world) becomesBecause(name string, health volume.Health, reason string) volume.Status {
	w.t.Helper()
	s := w.becomes(w.settings.CheckInterval+time.Second, name, health, w.status(name).PathsWanted)
	w.check(strings.Contains(s.Reason, reason), "the reason is %q, and lacks %q", s.Reason, reason)
	return s
}

func TestHealthFollowsTheDaemons(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.settle()

		w.SetMultipathd(false, false)
		s := w.becomesBecause("v0", volume.Degraded, "multipathd is not running")
		w.check(s.RideOutInForce == "", "without multipathd, %s is in force", s.RideOutInForce)
		w.SetMultipathd(true, false)
		w.becomes(w.settings.RetryInterval+time.Second, "v0", volume.Healthy, 2)

		w.SetIscsid(false)
		w.becomesBecause("v0", volume.Degraded, "iscsid is not running")
		w.check(w.Count("ActivateIscsid") > 0, "iscsid's socket was not tried")
		w.SetIscsid(true)
		w.becomesBecause("v0", volume.Healthy, "")
	})
}

func TestAWriteProtectedLUNFailsOnlyAVolumeThatWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		reader, exclusive := spec(1, p1, p2), spec(2, p1, p2)
		reader.ReadOnly, exclusive.Exclusive = true, true
		w.attach(spec(0, p1, p2))
		w.attach(reader)
		w.attach(exclusive)
		w.settle()

		for n := range uint64(3) {
			w.SetLUN(iqn, n, hosttest.LUN{WWID: disk(n).WWID, Size: gib, ReadOnly: true})
		}
		w.becomesBecause("v0", volume.HealthFailed, "write-protected")
		w.becomesBecause("v2", volume.HealthFailed, "write-protected")
		w.settle()
		w.becomes(0, "v1", volume.Healthy, 2)

		w.SetLUN(iqn, 0, disk(0))
		w.becomesBecause("v0", volume.Healthy, "")
	})
}

func TestADeviceThatTheKernelHasReadOnlyIsNotHealthy(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.eye.SetReadOnly(w.device("v0"), true))
		w.becomesBecause("v0", volume.HealthFailed, "read-only")
	})
}

func TestAReservationFailsAPlainVolumeUnlessThisHostIsRegistered(t *testing.T) {
	const writeExclusive, otherSoftware, lundKey = 1, 7, 0x6c40123456789abc
	for name, c := range map[string]struct {
		key        uint64
		kind       int
		registered bool
		quirks     hosttest.Quirks
		want       volume.Health
		reason     string
	}{
		"another lund":             {lundKey, host.RegistrantsOnly, false, hosttest.Quirks{NoFullStatus: true}, volume.HealthFailed, "lund host"},
		"other software":           {otherSoftware, host.RegistrantsOnly, false, hosttest.Quirks{}, volume.HealthFailed, "other software"},
		"this host is registered":  {otherSoftware, host.RegistrantsOnly, true, hosttest.Quirks{}, volume.Healthy, ""},
		"only the holder writes":   {otherSoftware, writeExclusive, true, hosttest.Quirks{}, volume.HealthFailed, "other software"},
		"the target does not tell": {otherSoftware, host.RegistrantsOnly, false, hosttest.Quirks{NoFullStatus: true}, volume.Degraded, "does not say"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(spec(0, p1, p2))
				w.settle()
				w.SetQuirks(c.quirks)
				w.Reserve(disk(0).WWID, c.key, c.kind)
				if c.registered {
					w.Register(disk(0).WWID, 8)
					w.settle()
				}
				w.becomesBecause("v0", c.want, c.reason)
				w.Reserve(disk(0).WWID, 0, 0)
				w.becomesBecause("v0", volume.Healthy, "")
			})
		})
	}
}

func TestARotationOfCredentialsStaysHealthyThroughout(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1, p2)
		s.CHAP = oldCHAP
		w.attach(s)
		w.settle()
		rotated := w.meanwhile(func() error { return w.update("v0", volume.Change{CHAP: &newCHAP}) })
		for len(rotated) == 0 {
			w.becomes(0, "v0", volume.Healthy, 2)
			time.Sleep(5 * time.Millisecond)
		}
		w.ok(<-rotated)
		w.check(!strings.Contains(w.journal(), "degraded"), "the journal says degraded")
	})
}

func TestAShorterCheckIntervalAppliesAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.configure(func(s *volume.Settings) { s.CheckInterval = 24 * time.Hour })
		w.attach(spec(0, p1, p2))
		w.settle()
		w.configure(func(s *volume.Settings) { s.CheckInterval = 5 * time.Second })
		time.Sleep(time.Second)
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: gib, ReadOnly: true})
		w.becomesBecause("v0", volume.HealthFailed, "write-protected")
	})
}
