package engine_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/upper"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// These tests run the real engine on a fake host, under synctest's clock: an hour passes as
// soon as nothing has anything left to do before it.

const (
	iqn = "iqn.2026-01.org.example:array"
	gib = 1 << 30
)

var (
	p1 = volume.Portal{Host: "192.0.2.1", Port: 3260}
	p2 = volume.Portal{Host: "192.0.2.2", Port: 3260}
	p3 = volume.Portal{Host: "192.0.2.3", Port: 3260}

	oldCHAP = volume.CHAP{User: "host", Secret: "the-old-secret"}
	newCHAP = volume.CHAP{User: "host", Secret: "the-new-secret"}
)

func disk(n uint64) hosttest.LUN { return hosttest.LUN{WWID: fmt.Sprintf("3%032x", n+1), Size: gib} }

// spec is volume "vN", at LUN N.
func spec(lun uint64, portals ...volume.Portal) volume.Spec {
	return volume.Spec{Name: fmt.Sprint("v", lun), Target: iqn, LUN: lun, Portals: portals, RideOut: volume.BuiltinDefaults().RideOut}
}

func atLeast(paths int) volume.Wait {
	wait := volume.BuiltinDefaults().Wait
	wait.MinPaths = paths
	return wait
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

// world is a host with an array of four LUNs on three portals, and lund running.
type world struct {
	*hosttest.Fake
	upper     *upper.Fake
	t         tester
	eye       *hosttest.Process // the test's own view of the host
	settings  volume.Settings
	declared  volume.Declarations
	lund      *engine.Engine
	calls     sync.WaitGroup
	survivors []records.Record // as the last crash left them
	looks     atomic.Int64     // that lund has taken at a map

	mu         sync.Mutex // covers the rest
	records    map[string][]byte
	unreadable []records.Unreadable
	diskFull   bool
	metrics    map[string]int
	log        strings.Builder
	dead       *bool                       // of the process that is running
	changes    []string                    // that it has made
	killAt     func(changes []string) bool // asked before each, which is the last in the list

	unreadableLook string // see cannotRead
}

func inWorld(t *testing.T, story func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { tell(t, story) })
}

func newWorld(t tester, machine *hosttest.Fake) *world {
	w := &world{Fake: machine, upper: new(upper.Fake), t: t, settings: config.Default().Settings, metrics: map[string]int{}, records: map[string][]byte{}}
	w.eye = w.Process()
	w.AddTarget(iqn, p1, p2, p3)
	for lun := range uint64(4) {
		w.SetLUN(iqn, lun, disk(lun))
	}
	w.start()
	return w
}

func (w *world) end() {
	w.kill()
	if w.t.Failed() {
		w.t.Logf("host:\n%s\njournal:\n%s", strings.Join(w.Contents(), "\n"), w.journal())
	}
}

func tell(t tester, story func(*world)) { tellOn(t, hosttest.New(), story) }

func tellOn(t tester, machine *hosttest.Fake, story func(*world)) {
	w := newWorld(t, machine)
	defer w.end()
	story(w)
	if harm := append(w.Harm(), w.upper.Harm()...); len(harm) > 0 {
		t.Fatalf("lund %s", strings.Join(harm, "; "))
	}
	if log := w.journal(); strings.Contains(log, "-secret") {
		t.Fatalf("a secret is in the journal")
	}
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) journal() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) start() {
	dead := new(bool)
	w.locked(func() { w.dead, w.changes, w.killAt = dead, nil, nil })
	alive := func(change string) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !*dead {
			w.changes = append(w.changes, change)
			*dead = w.killAt != nil && w.killAt(w.changes)
		}
		return !*dead
	}
	process := w.Process()
	process.Alive = alive
	w.lund = engine.New(w.upper.Add(recorded{process, w}.drivers(), alive), store{w, alive}, w.settings, slog.New(slog.NewTextHandler(w, nil)), countingMetrics{w})
	if err := w.lund.Start(context.Background(), w.declared, func(string) {}); err != nil {
		w.t.Fatalf("start: %v", err)
	}
}

// stop is an orderly stop.
func (w *world) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), 45*time.Second)
	defer cancel()
	w.lund.Stop(ctx)
	w.calls.Wait()
}

// kill is SIGKILL: nothing that lund does from now on has any effect.
func (w *world) kill() {
	w.locked(func() { *w.dead = true })
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	w.lund.Stop(ctx)
	w.calls.Wait()
	time.Sleep(time.Millisecond)
}

func (w *world) restart() {
	w.kill()
	w.start()
}

// Reboot forgets all that a real machine would.
func (w *world) Reboot() {
	w.Fake.Reboot()
	w.upper.Reboot()
}

func (w *world) powerCut() {
	w.kill()
	w.Reboot()
	w.start()
}

// restartUnableToRead restarts lund, which finds one record unreadable.
func (w *world) restartUnableToRead(record records.Unreadable) {
	w.kill()
	delete(w.records, record.File)
	w.unreadable = []records.Unreadable{record}
	w.start()
}

func (w *world) configure(change func(*volume.Settings)) {
	change(&w.settings)
	w.lund.Configure(w.settings)
}

// recorded checks the first promise at each login: the record already has that path.
type recorded struct {
	*hosttest.Process
	w *world
}

func (h recorded) drivers() driver.Host {
	all := h.Drivers()
	all.Initiator, all.Disks, all.Maps, all.Barriers, all.Mounter = h, h, h, h, h
	return all
}

func (h recorded) Login(ctx context.Context, login host.Login) error {
	if login.Iface == host.SurveyIface { // its name alone has the next process remove it
		return h.Process.Login(ctx, login)
	}
	for _, rec := range h.w.stored() {
		if rec.Boot == h.BootID() && slices.ContainsFunc(rec.Presence.Paths, func(r records.Path) bool {
			return r.Address == login.Address && r.Iface == login.Iface && volume.SameTarget(r.Target, login.Target)
		}) {
			return h.Process.Login(ctx, login)
		}
	}
	panic(fmt.Sprintf("a login to %s that no record allows", login.Address))
}

func (h recorded) Map(wwid string) (*host.Map, error) {
	h.w.looks.Add(1)
	if h.w.failsToRead("map") {
		return nil, errUnreadable
	}
	return h.Process.Map(wwid)
}

// store keeps records as JSON, so that only what the format carries survives a restart.
type store struct {
	w     *world
	alive func(string) bool
}

func (w *world) stored() (all []records.Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(w.records)) {
		var rec records.Record
		if err := json.Unmarshal(w.records[name], &rec); err != nil {
			panic(err)
		}
		all = append(all, rec)
	}
	return all
}

func (s store) Load() ([]records.Record, []records.Unreadable, error) {
	return s.w.stored(), s.w.unreadable, nil
}

func (s store) Reload(file string) (rec *records.Record, failure *records.Unreadable) {
	s.w.locked(func() {
		i := slices.IndexFunc(s.w.unreadable, func(u records.Unreadable) bool { return u.File == file })
		if i >= 0 {
			failure = new(s.w.unreadable[i])
		}
	})
	stored := s.w.stored()
	i := slices.IndexFunc(stored, func(r records.Record) bool { return r.Spec.Name == file })
	if i >= 0 {
		return &stored[i], nil
	}
	return nil, failure
}

func (s store) change(name string, do func() error) (err error) {
	if !s.alive(name) {
		return errors.New("the process is dead")
	}
	s.w.locked(func() { err = do() })
	return err
}

func (s store) Save(rec records.Record) error {
	return s.change("Save", func() (err error) {
		if s.w.diskFull {
			return errors.New("no space left on device")
		}
		s.w.records[rec.Spec.Name], err = json.Marshal(rec)
		return err
	})
}

func (s store) Delete(name string) error {
	return s.change("Delete", func() error {
		delete(s.w.records, name)
		return nil
	})
}

func (s store) Forget(file string) error {
	return s.change("Forget", func() error {
		s.w.unreadable = slices.DeleteFunc(s.w.unreadable, func(u records.Unreadable) bool { return u.File == file })
		return nil
	})
}

func (store) Key() []byte { return []byte("a key") }

// The calls, as a caller makes them.

func (w *world) try(s volume.Spec, wait volume.Wait) error {
	_, err := w.lund.Attach(context.Background(), s, wait)
	return err
}

func (w *world) attach(s volume.Spec) volume.Status {
	w.t.Helper()
	status, err := w.lund.Attach(context.Background(), s, atLeast(1))
	w.ok(err)
	return status
}

func (w *world) detach(name string) error {
	return w.lund.Detach(context.Background(), name, volume.Detach{Timeout: 90 * time.Second})
}

func (w *world) force(name string) error {
	return w.lund.Detach(context.Background(), name, volume.Detach{Force: true, Timeout: 90 * time.Second})
}

func (w *world) update(name string, change volume.Change) error {
	change.Timeout = 90 * time.Second
	return w.lund.Update(context.Background(), name, change)
}

func (w *world) resize(name string) (uint64, error) {
	return w.lund.Resize(context.Background(), name, 90*time.Second)
}

// meanwhile makes a call in the background.
func (w *world) meanwhile(call func() error) <-chan error {
	result := make(chan error, 1)
	w.calls.Go(func() { result <- call() })
	synctest.Wait()
	return result
}

// The checks.

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("unexpected error: %v", err)
	}
}

func (w *world) fails(err error, kind volume.Kind, mentions ...string) {
	w.t.Helper()
	if volume.KindOf(err) != kind {
		w.t.Fatalf("got %s (%v), want %s", volume.KindOf(err), err, kind)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			w.t.Fatalf("%q does not mention %q", err, text)
		}
	}
}

func (w *world) check(holds bool, format string, args ...any) {
	w.t.Helper()
	if !holds {
		w.t.Fatalf(format, args...)
	}
}

func (w *world) status(name string) volume.Status {
	w.t.Helper()
	synctest.Wait()
	status, ok := w.lund.Volume(name)
	w.check(ok, "%s is not listed", name)
	return status
}

// becomes waits until a volume has a health and a number of paths up.
func (w *world) becomes(limit time.Duration, name string, health volume.Health, up int) volume.Status {
	w.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		s := w.status(name)
		if s.Health == health && s.PathsUp == up && s.State == volume.Attached {
			return s
		}
		w.check(time.Now().Before(deadline), "after %s, %s is %s and %s with %d paths (%s); want %s with %d",
			limit, name, s.State, s.Health, s.PathsUp, s.Reason, health, up)
	}
}

// settle lets every back-off run out, and then fails unless lund has stopped changing the host.
func (w *world) settle() {
	w.t.Helper()
	time.Sleep(20 * time.Minute)
	var more []string
	w.locked(func() { w.changes = nil })
	time.Sleep(5 * time.Minute)
	w.locked(func() { more = w.changes })
	w.check(len(more) == 0, "lund never goes quiet: %v", more)
}

// holds fails unless the host has exactly these things.
func (w *world) holds(want []string) {
	w.t.Helper()
	got := w.Contents()
	w.check(slices.Equal(got, want), "the host has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
}

func (w *world) clean() {
	w.t.Helper()
	w.holds(nil)
	w.check(len(w.upper.Contents()) == 0, "the host has %v", w.upper.Contents())
	w.check(len(w.stored()) == 0, "%d records are left", len(w.stored()))
	w.check(len(w.lund.Volumes()) == 0, "still listed: %+v", w.lund.Volumes())
}

func (w *world) sessions() (ids []int) {
	all, _ := w.eye.Sessions("")
	for _, s := range all {
		ids = append(ids, s.ID)
	}
	return ids
}

func (w *world) diskAt(portal volume.Portal, lun uint64) host.Disk {
	all, _ := w.eye.Sessions("")
	d, _ := w.eye.Disk(all[slices.IndexFunc(all, func(s host.Session) bool { return s.Portal == portal })], lun)
	return *d
}

func (w *world) device(name string) string { return w.eye.Linked(name) }

func (w *world) mapOf(lun uint64) *host.Map {
	mp, _ := w.eye.Map(disk(lun).WWID)
	return mp
}

func (w *world) setAll(state hosttest.PortalState) {
	for _, p := range []volume.Portal{p1, p2, p3} {
		w.SetPortal(p, state)
	}
}
