package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func (w *world) listLUNs() ([]volume.OfferedLUN, error) {
	return w.lund.Surveyor().LUNs(context.Background(), spec(0, p1, p2), patience)
}

func TestASurveyDescribesEachLUNAndLeavesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetMultipathd(true, true)
		w.SetLUN(iqn, 0, hosttest.LUN{})
		w.SetContent(disk(2).WWID, host.Content{Other: "crypto_LUKS"})
		w.attach(exclusive(3, p2, p3))
		w.SetPortal(p1, array.Silent)
		before, released, scans := w.Contents(), w.Count("ReleaseToUdev"), w.Count("Scan")

		luns, err := w.listLUNs()

		w.ok(err)
		w.check(len(luns) == 3, "got %+v", luns)
		want := volume.OfferedLUN{LUN: 1, Size: gib, WWID: disk(1).WWID, Vendor: "FAKE", Model: "disk", Content: "blank"}
		w.check(luns[0] == want && luns[1].Content == "luks", "got %+v", luns)
		w.check(luns[2].Volume == "v3" && strings.HasPrefix(luns[2].Holder, "this host"), "got %+v", luns[2])
		w.check(w.Count("ReleaseToUdev") == released, "udev was given a disk")
		w.check(w.Count("Scan") == scans+4, "%d scans, though the volume's LUN needs none", w.Count("Scan")-scans)
		w.holds(before)
	})
}

func TestACrashAtAnyStepOfASurveyLeavesNothing(t *testing.T) {
	call := func(w *world) error {
		_, err := w.listLUNs()
		return err
	}
	after := func(w *world, _ bool) {
		time.Sleep(5 * time.Second) // udev would delete the disk only after a minute
		w.clean()
	}
	killEverywhere(t, func(*world) {}, call, after, "Login", "Scan", "DeleteDisks", "Logout")
}

func TestNoSuchLunSaysWhichExist(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetLUN(iqn, 9, disk(9))
		w.fails(w.try(spec(7, p1), atLeast(1)), volume.NoSuchLun, "the LUNs that exist are 0-3, 9")
		w.clean()
	})
}
