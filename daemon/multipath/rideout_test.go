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

	"github.com/lund-storage/lund/daemon/atomicfile"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	minute = volume.RideOut(time.Minute)
	// moment is enough for a reconfigure that takes no time.
	moment = 300 * time.Millisecond
)

// fakeDaemon is a multipathd that polls every 4 s, and reads the drop-in at a reconfigure.
type fakeDaemon struct {
	*rideOuts
	t    *testing.T
	path string

	lock          sync.Mutex
	away          bool
	states        map[string]string // "PATHS,QUEUEING" by WWID
	loaded        string            // the drop-in, as it was last read
	flushDefault  string
	overridden    bool
	takes         time.Duration // from a reconfigure to the next answer
	busyUntil     time.Time
	guarded       bool // between beginReconfigure and endReconfigure
	dropsOrders   bool
	reconfigures  int
	repeats       int
	events        int
	onReconfigure func()
	failed        []string // the maps that were told to fail I/O
}

func startDaemon(t *testing.T, states map[string]string) *fakeDaemon {
	d := &fakeDaemon{t: t, path: filepath.Join(t.TempDir(), "multipath/conf.d/lund.conf"), states: states, flushDefault: "no"}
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

func (d *fakeDaemon) beginReconfigure(ctx context.Context) error {
	d.change(func() { d.guarded = true })
	return d.order(ctx, "reconfigure")
}

func (d *fakeDaemon) repeatOrders(context.Context) (complete bool) {
	d.change(func() {
		d.repeats++
		complete = !d.dropsOrders
	})
	return complete
}

func (d *fakeDaemon) endReconfigure()           { d.change(func() { d.guarded = false }) }
func (*fakeDaemon) queueingStopped(string) bool { return false }

func (d *fakeDaemon) unqueueWorkingMap(_ context.Context, wwid string) error {
	d.change(func() {
		d.failed = append(d.failed, wwid)
		d.states[wwid] = strings.TrimSuffix(d.states[wwid], ",1 "+queueIfNoPath)
	})
	return nil
}

func (d *fakeDaemon) onDisk() *dropIn {
	file, err := openDropIn(d.path)
	if err != nil {
		d.t.Error(err)
	}
	return file
}

func (d *fakeDaemon) text() string {
	data, _ := os.ReadFile(d.path)
	return string(data)
}

func (d *fakeDaemon) ask(_ context.Context, command string) (string, error) {
	time.Sleep(time.Until(d.busyUntil)) // only the caller's goroutine sets it
	d.lock.Lock()
	defer d.lock.Unlock()
	switch {
	case d.away:
		return "", errAway
	case command == "show config":
		return "defaults {\n\tmax_polling_interval 16\n\tpolling_interval 4\n\tflush_on_last_del \"" + d.flushDefault + "\"\n}\n" + d.loaded, nil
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
	if d.overridden {
		return nil
	}
	d.loaded = d.text()
	if d.onReconfigure != nil {
		d.onReconfigure()
	}
	for wwid, retry := range d.onDisk().retries {
		if strings.HasPrefix(d.states[wwid], "2,") {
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
	d.mu.Lock()
	if q := d.requests[wwid]; q != nil && q.answered() {
		got = q.applied.InForce.String()
	}
	d.mu.Unlock()
	if d.reconfigures != reconfigures || got != inForce {
		d.t.Errorf("%d reconfigures and %s in force; want %d and %s", d.reconfigures, got, reconfigures, inForce)
	}
}

func TestRequestsThatComeTogetherShareOneReconfigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-", "b#": "2,12 chk", "c": "2,on"})
		d.set("unsafe\"", 0)
		for wwid, r := range map[string]volume.RideOut{"a": volume.RideOut(61 * time.Second), "b#": volume.Forever, "c": 0} {
			d.set(wwid, r)
		}
		d.after(moment, 1, "a", "61s")
		if got := d.onDisk().retries; !maps.Equal(got, map[string]string{"a": "16", "b#": "queue", "c": "fail"}) {
			t.Errorf("the drop-in holds %v", got)
		}
		if strings.Contains(d.text(), "unsafe") {
			t.Errorf("the drop-in holds:\n%s", d.text())
		}
		d.set("b#", volume.Forever)
		d.after(time.Hour, 1, "b#", "forever")
		if d.events != 3 || d.repeats == 0 || d.guarded {
			t.Errorf("%d events, orders repeated %d times, and still guarded: %t", d.events, d.repeats, d.guarded)
		}
	})
}

func TestFailedDisksStayOfflineAfterAReconfigureUntilEveryOrderIsGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-"})
		d.set("a", minute)
		for _, dropsOrders := range []bool{true, false} {
			d.change(func() { d.dropsOrders = dropsOrders })
			time.Sleep(time.Minute)
			d.change(func() {
				if d.guarded != dropsOrders {
					t.Errorf("orders are dropped: %t; the disks are kept offline: %t", dropsOrders, d.guarded)
				}
			})
		}
	})
}

func TestRequestsDuringASlowReconfigureShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const takes = 4 * time.Second
		d := startDaemon(t, map[string]string{})
		d.change(func() { d.takes = takes })
		for n := range 10 {
			d.change(func() { d.states[fmt.Sprint(n)] = "2,-" })
			d.set(fmt.Sprint(n), minute)
			time.Sleep(moment)
		}
		d.after(2*takes, 2, "9", "60s")
	})
}

func TestRideOutIsLoadedBeforeItsMapExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{})
		d.set("a", minute)
		d.after(moment, 1, "a", "unknown")

		// The kernel has the map a moment before multipathd lists it.
		d.report(host.Map{WWID: "a"})
		d.after(moment, 1, "a", "unknown")
		d.change(func() { d.states["a"] = "2,15 chk" })
		d.after(time.Second, 1, "a", "60s")
	})
}

func TestABuiltInValueThatMatchesIsNotReliedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,15 chk"})
		d.set("a", minute)
		d.after(moment, 1, "a", "60s")
	})
}

func TestAnOutageDelaysNoRideOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"down": "0,10 sec", "expired": "0,off", "new": "2,-"})
		d.set("down", volume.Forever)
		d.set("expired", minute)
		d.after(moment, 1, "down", "forever")
		d.set("new", minute)
		d.after(moment, 2, "new", "60s")
		d.after(time.Hour, 2, "expired", "60s")
	})
}

func TestOverrideIsReportedNotFought(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,3 chk"})
		d.change(func() { d.overridden = true })
		d.set("a", minute)
		d.after(settleTime+2*lastPoll, 1, "a", "12s")
		d.after(time.Hour, 1, "a", "12s")
	})
}

func TestAReconfigureIsAwaitedWhileNewMapsPutItOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,3 chk"})
		d.change(func() { d.overridden = true }) // the reconfigure has no effect until the test loads the file
		d.set("a", minute)
		for n := range 5 {
			d.after(settleTime/2, 1, "a", "unknown")
			d.change(func() { d.states[fmt.Sprint("foreign", n)] = "1,-" })
		}
		d.change(func() {
			if !d.guarded {
				t.Error("the reconfigure could reinstate a failed path")
			}
			d.loaded, d.states["a"] = d.text(), "2,15 chk"
		})
		d.after(2*lastPoll, 1, "a", "60s")
	})
}

func TestAFileThatCannotBeWrittenIsReportedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,3 chk"})
		obstacle := d.path + atomicfile.Partial
		ok(t, os.MkdirAll(obstacle+"/full", 0o700))
		d.set("a", minute)
		d.after(moment, 0, "a", "12s")
		ok(t, os.RemoveAll(obstacle))
		d.after(reviewInterval+moment, 1, "a", "60s")
	})
}

func TestAnEntryThatCannotBeClearedNowIsClearedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-"})
		d.set("a", minute)
		d.set("b", minute)
		d.after(moment, 1, "a", "60s")
		obstacle := d.path + atomicfile.Partial
		ok(t, os.MkdirAll(obstacle+"/full", 0o700))
		d.clear("b")
		ok(t, os.RemoveAll(obstacle))
		time.Sleep(reviewInterval + moment)
		text, err := os.ReadFile(d.path)
		if err != nil || strings.Contains(string(text), `"b"`) {
			t.Errorf("the file has %s, %v", text, err)
		}
	})
}

func TestAMapThatDoesNotQueueHasNoRideOutUnlessNoneIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-", "b": "2,-", "c": "2,3 chk"})
		ok(t, os.MkdirAll(d.path+atomicfile.Partial+"/full", 0o700))
		d.set("a", minute)
		d.set("b", 0)
		d.set("c", minute)
		d.after(moment, 0, "c", "12s")
		for wwid, want := range map[string]bool{"a": false, "b": true, "c": true} {
			if d.has(wwid) != want {
				t.Errorf("has(%s) is not %t", wwid, want)
			}
		}
	})
}

func TestHostWideSettingsEndWhenLundStopsWithNoVolume(t *testing.T) {
	var d *fakeDaemon
	synctest.Test(t, func(t *testing.T) {
		d = startDaemon(t, map[string]string{"a": "2,-"})
		d.set("a", minute)
		d.after(moment, 1, "a", "60s")
		d.clear("a")
	})
	if d.loaded != "" {
		t.Errorf("multipathd still has:\n%s", d.loaded)
	}
}

func TestRequestWaitsForMultipathd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-"})
		d.change(func() { d.away = true })
		d.set("a", minute)
		d.after(time.Hour, 0, "a", "unknown")
		if !d.onDisk().inherited("a") {
			t.Error("multipathd would not find the entry when it starts")
		}
		d.change(func() { d.away = false })
		d.after(2*lastPoll+moment, 1, "a", "60s")
	})
}

func TestQueueingThatSomeoneTurnsOffIsRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-"})
		mp := host.Map{WWID: "a", Queueing: true, Paths: map[string]host.MapPath{"sdb": {Active: true}}}
		d.set("a", minute)
		d.report(mp)
		d.after(moment, 1, "a", "60s")

		d.change(func() { d.states["a"] = "2,off" })
		mp.Queueing = false
		d.report(mp)

		d.after(moment, 2, "a", "60s")
	})
}

func TestHostWideSettingsYieldToTheAdministratorAndEndWithTheLastVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-"})
		d.set("a", minute)
		d.after(moment, 1, "a", "60s")
		checkLines(t, d.text(), map[string]bool{"queue_without_daemon yes": true, "recheck_wwid yes": true, "flush_on_last_del no": true})

		theirs := "defaults {\r\n# recheck_wwid no\r\n  queue_without_daemon\tno\r\n}"
		ok(t, os.WriteFile(filepath.Join(d.path, "../../../multipath.conf"), []byte(theirs), 0o600))
		d.change(func() { d.flushDefault = "unused" })
		d.after(reviewInterval, 1, "a", "60s")
		checkLines(t, d.text(), map[string]bool{"queue_without_daemon yes": false, "recheck_wwid yes": true, "flush_on_last_del unused": true})

		d.clear("a")
		d.after(time.Hour, 2, "a", "unknown")
		if d.loaded != "" {
			t.Errorf("multipathd still has:\n%s", d.loaded)
		}
	})
}

func TestEntriesOutliveARestartAndGoWithoutATrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startDaemon(t, map[string]string{"a": "2,-", "b": "2,-"})
		d.set("a", minute)
		d.set("b", minute)
		d.after(moment, 1, "a", "60s")

		next := newRideOuts(d.log, d, d.onDisk(), nil)
		next.clear("a")
		if !maps.Equal(d.onDisk().retries, map[string]string{"b": "15"}) || next.has("a") || !next.has("b") {
			t.Errorf("got %v", d.onDisk().retries)
		}
		next.clear("b")
		if left, _ := os.ReadDir(filepath.Dir(d.path)); len(left) > 0 {
			t.Errorf("left: %v", left)
		}
	})
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkLines(t *testing.T, text string, want map[string]bool) {
	t.Helper()
	for line, there := range want {
		if strings.Contains(text, "\t"+line+"\n") != there {
			t.Errorf("%q is wanted: %t; the drop-in holds:\n%s", line, there, text)
		}
	}
}
