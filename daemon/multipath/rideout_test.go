package multipath

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

const minute = volume.RideOut(time.Minute)

// fakeDaemon is a multipathd that polls every 4 s, and reads the drop-in at a reconfigure.
type fakeDaemon struct {
	*rideOuts
	t    *testing.T
	path string

	lock         sync.Mutex
	away         bool
	states       map[string]string // "PATHS,QUEUEING" by WWID
	overridden   bool
	held         string
	takes        time.Duration // from a reconfigure to the next answer
	busyUntil    time.Time
	reconfigures int
	repeats      int
	events       int
}

func startDaemon(t *testing.T, states map[string]string) *fakeDaemon {
	d := &fakeDaemon{t: t, path: filepath.Join(t.TempDir(), "conf.d/lund.conf"), states: states}
	d.rideOuts = newRideOuts(slog.New(slog.DiscardHandler), d, d.onDisk(), d)
	var group sync.WaitGroup
	group.Go(func() { d.run(t.Context(), func(host.Event) { d.change(func() { d.events++ }) }) })
	t.Cleanup(group.Wait) // its last pass writes the drop-in
	return d
}

func (d *fakeDaemon) change(f func()) {
	d.lock.Lock()
	defer d.lock.Unlock()
	f()
}

func (d *fakeDaemon) repeatOrders(context.Context) { d.change(func() { d.repeats++ }) }

func (d *fakeDaemon) heldLivePath() (name string) {
	d.change(func() { name = d.held })
	return name
}

func (d *fakeDaemon) onDisk() *dropIn {
	file, err := openDropIn(d.path)
	if err != nil {
		d.t.Error(err)
	}
	return file
}

func (d *fakeDaemon) ask(_ context.Context, command string) (string, error) {
	time.Sleep(time.Until(d.busyUntil)) // only the caller's goroutine sets it
	d.lock.Lock()
	defer d.lock.Unlock()
	switch {
	case d.away:
		return "", errAway
	case command == "show config":
		return "defaults {\n\tmax_polling_interval 16\n\tpolling_interval 4\n}", nil
	}
	var b strings.Builder
	for wwid, state := range d.states {
		fmt.Fprintf(&b, "%s,%s\n", wwid, state)
	}
	return b.String(), nil
}

func (d *fakeDaemon) order(context.Context, string) error {
	d.lock.Lock()
	defer d.lock.Unlock()
	d.reconfigures++
	d.busyUntil = time.Now().Add(d.takes)
	for wwid, retry := range d.onDisk().retries {
		if d.states[wwid] != "" && !d.overridden {
			d.states[wwid] = "2," + strings.NewReplacer("queue chk", "on", "fail chk", "off").Replace(retry+" chk")
		}
	}
	return nil
}

// after lets fake time pass, and then checks the count of reconfigures and one ride-out.
func (d *fakeDaemon) after(wait time.Duration, reconfigures int, wwid, inForce string) {
	d.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	d.lock.Lock()
	defer d.lock.Unlock()
	got := "unknown"
	if r := d.inForce(wwid); r != nil {
		got = r.String()
	}
	if d.reconfigures != reconfigures || got != inForce {
		d.t.Errorf("%d reconfigures and %s in force; want %d and %s", d.reconfigures, got, reconfigures, inForce)
	}
}

func TestBurstSharesOneReconfigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-", "b#": "2,12 chk", "c": "2,on"})
		d.set("unsafe\"", 0)
		for wwid, r := range map[string]volume.RideOut{"a": volume.RideOut(61 * time.Second), "b#": volume.Forever, "c": 0} {
			d.set(wwid, r)
			d.after(quiet/2, 0, wwid, "unknown")
		}
		d.after(2*quiet, 1, "a", "61s")
		if got := d.onDisk().retries; !maps.Equal(got, map[string]string{"a": "16", "b#": "queue", "c": "fail"}) {
			t.Errorf("the drop-in holds %v", got)
		}
		if text, _ := os.ReadFile(d.path); strings.Contains(string(text), "unsafe") {
			t.Errorf("the drop-in holds:\n%s", text)
		}
		d.set("b#", volume.Forever)
		d.after(time.Hour, 1, "b#", "forever")
		if d.events != 3 || d.repeats == 0 {
			t.Errorf("%d events, and orders repeated %d times", d.events, d.repeats)
		}
	})
}

func TestEndlessBurstIsStillApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"0": "2,15 chk"})
		for n := range 22 {
			d.set(fmt.Sprint(n), minute)
			time.Sleep(quiet / 2)
		}
		d.after(0, 0, "0", "60s") // it matched, so no reconfigure either
	})
}

func TestAttachesInARowShareReconfigures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"0": "2,3 chk", "1": "2,3 chk", "2": "2,3 chk"})
		for n := range 3 {
			d.set(fmt.Sprint(n), minute)
			time.Sleep(2 * quiet)
		}
		d.after(longestBatch, 2, "2", "60s")
	})
}

func TestSlowReconfiguresComeFurtherApart(t *testing.T) {
	for takes, spacing := range map[time.Duration]time.Duration{4 * time.Second: 32 * time.Second, 20 * time.Second: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			d := startDaemon(t, map[string]string{"a": "2,3 chk", "b": "2,3 chk"})
			d.change(func() { d.takes = takes })
			d.set("a", minute)
			d.after(takes+2*quiet, 1, "a", "60s")
			d.set("b", minute)
			d.after(spacing-takes-2*quiet, 1, "b", "unknown")
			d.after(takes+2*quiet, 2, "b", "60s")
		})
	}
}

func TestOutageRightAfterAnAttachStillGetsItsRideOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "0,10 sec"})
		d.set("a", volume.Forever)
		d.after(3*time.Second, 1, "a", "forever")
	})
}

func TestOverrideIsReportedNotFought(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,3 chk"})
		d.change(func() { d.overridden = true })
		d.set("a", minute)
		d.after(time.Hour, 2, "a", "12s")
	})
}

func TestWishWaitsForMultipathdAndForItsMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{})
		d.change(func() { d.away = true })
		d.set("a", minute)
		d.after(time.Hour, 0, "a", "unknown")
		d.change(func() { d.away = false })
		d.after(time.Hour, 0, "a", "unknown")
		d.change(func() { d.states["a"] = "1,-" })
		d.mapMade("a")
		d.after(2*quiet, 1, "a", "60s")
	})
}

func TestOutagesKeepTheirTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"down": "0,20 sec", "expired": "0,off", "new": "2,-"})
		// An earlier process has applied these two.
		if err := d.file.edit(func(retries map[string]string) { retries["down"], retries["expired"] = "15", "15" }); err != nil {
			t.Fatal(err)
		}
		d.set("down", minute)
		d.set("expired", minute)
		d.after(time.Hour, 0, "down", "unknown")
		d.set("new", minute)
		d.after(5*time.Second, 0, "new", "unknown")
		d.after(courtesy, 1, "new", "60s")
	})
}

func TestNoReconfigureWhileItWouldReleaseAPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-"})
		d.change(func() { d.held = "sdb" })
		d.set("a", minute)
		d.after(5*time.Minute, 0, "a", "unknown")
		d.change(func() { d.held = "" })
		d.after(5*time.Second, 1, "a", "60s")
	})
}

func TestEntriesOutliveARestartAndGoWithoutATrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-", "b": "2,-"})
		d.set("a", minute)
		d.set("b", minute)
		d.after(2*quiet, 1, "a", "60s")

		next := newRideOuts(d.log, d, d.onDisk(), nil)
		if err := next.clear("a"); err != nil || !maps.Equal(d.onDisk().retries, map[string]string{"b": "15"}) {
			t.Errorf("got %v, %v", d.onDisk().retries, err)
		}
		err := next.clear("b")
		if left, _ := os.ReadDir(filepath.Dir(d.path)); err != nil || len(left) > 0 {
			t.Errorf("got %v, %v", left, err)
		}
	})
}
