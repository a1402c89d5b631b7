package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func (w *world) answerAtUnlistedAddress(lun uint64) {
	alias := disk(lun)
	alias.Unlisted = true
	w.SetLUN(iqn, lun, alias)
}

func TestDiskAtAnUnlistedAddressIsNotAttached(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answerAtUnlistedAddress(300)
		w.fails(w.try(spec(300, p1, p2), atLeast(1)), volume.NoSuchLun)
		w.clean()

		// Nor is one that an administrator has scanned.
		w.attach(spec(0, p1, p2))
		w.AdminScan(iqn, 300)
		w.fails(w.try(spec(300, p1, p2), atLeast(1)), volume.NoSuchLun, "does not list")
	})
}

func TestVolumeKeepsItsDiskAtAnUnlistedAddressAndSaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetLUN(iqn, 300, disk(300))
		s := spec(300, p1, p2)
		s.Persistent = true
		w.attach(s)
		w.answerAtUnlistedAddress(300)

		for _, interruption := range []func(){w.restart, w.powerCut} {
			interruption()
			time.Sleep(time.Minute)
			status := w.becomes(time.Minute, "v300", volume.Degraded, 2)
			w.check(strings.Contains(status.Reason, "does not list LUN 300"), "the reason is %q", status.Reason)
			w.check(status.WWID == disk(300).WWID, "the WWID is %s", status.WWID)
		}
		w.ok(w.detach("v300"))
		w.clean()
	})
}
