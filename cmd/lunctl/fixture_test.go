package main

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/doctor"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/bustest"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/service"
)

const (
	target   = "iqn.2026-01.org.example:db"
	attachDB = "attach db --target " + target + " --portal 192.0.2.17 --portal 192.0.2.33 --lun 3"
)

var (
	first    = volume.Portal{Host: "192.0.2.17", Port: 3260}
	second   = volume.Portal{Host: "192.0.2.33", Port: 3260}
	defaults = volume.Defaults{Wait: volume.Wait{MinPaths: 2, Grace: time.Minute, Timeout: time.Hour}, RideOut: 5}
)

func degraded() volume.Status {
	return volume.Status{
		Name: "db", Target: target, LUN: 3, Portals: []volume.Portal{first, second}, WWID: "36001405abcdef0123",
		Device: "/dev/mapper/db", Size: 3 << 29, RideOut: volume.Forever, RideOutInForce: "120s",
		State: volume.Attached, Health: volume.Degraded, Reason: "192.0.2.33:3260 does not answer", PathsUp: 1, PathsWanted: 2,
		Paths: []volume.PathStatus{
			{Portal: first, CurrentPortal: "192.0.2.18:3260", Target: target, LUN: 3, State: volume.PathUp, Disk: "sdb", Since: time.Unix(1e9, 0)},
			{Portal: second, Target: target, LUN: 3, State: volume.PathDown, LastError: "timed out"},
		},
	}
}

// lsblk has the degraded volume's disk with a logical volume, a disk that the host runs from, and an idle one.
const lsblk = `{"blockdevices": [
	{"name": "sdb", "kname": "sdb", "type": "disk", "mountpoints": [null], "children": [
		{"name": "mpatha", "kname": "dm-0", "type": "mpath", "mountpoints": [null], "children": [
			{"name": "data-db", "kname": "dm-1", "type": "lvm", "mountpoints": ["/srv/db"]}]}]},
	{"name": "sdc", "kname": "sdc", "type": "disk", "mountpoints": [null], "children": [
		{"name": "sdc1", "kname": "sdc1", "type": "part", "mountpoints": ["/"]}]},
	{"name": "sdd", "kname": "sdd", "type": "disk", "mountpoints": [null]}]}`

// fixture is a fake engine behind the real service, on a private bus.
type fixture struct {
	service.Prober
	service.Surveyor

	t       *testing.T
	bus     *bustest.Bus
	service *service.Service
	stop    func()

	stdin    string
	terminal bool
	look     look
	machine  doctor.Machine

	mu        sync.Mutex
	volumes   map[string]volume.Status
	findings  []volume.Finding
	leaks     []volume.Leak
	adoptable []volume.Adoptable
	asked     []any
	hook      func() error // runs in each changing call
}

func start(t *testing.T, volumes ...volume.Status) *fixture {
	f := &fixture{t: t, bus: bustest.New(t), volumes: map[string]volume.Status{}}
	f.machine = doctor.Machine{Root: t.TempDir(), Run: func(context.Context, string, ...string) (string, error) { return lsblk, nil }}
	f.service = service.New(service.Backend{Engine: f, Prober: f, Inventory: f, Surveyor: f}, "1.2.3", slog.New(slog.DiscardHandler))
	for _, status := range volumes {
		f.set(status)
	}
	f.stop = bustest.Serve(t, f.service.Run)
	return f
}

func (f *fixture) set(status volume.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.volumes[status.Name] = status
	f.service.Changed(status.Name)
}

func (f *fixture) do(hook func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

func (f *fixture) note(asked ...any) error {
	f.mu.Lock()
	f.asked = asked
	hook := f.hook
	f.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook()
}

func (f *fixture) take() (asked []any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	asked, f.asked = f.asked, nil
	return asked
}

func (f *fixture) Attach(_ context.Context, spec volume.Spec, wait volume.Wait) (volume.Status, error) {
	err := f.note(spec, wait)
	status, _ := f.Volume(spec.Name)
	return status, err
}

func (f *fixture) Detach(_ context.Context, name string, options volume.Detach) error {
	return f.note(name, options)
}

func (f *fixture) Update(_ context.Context, name string, change volume.Change) error {
	return f.note(name, change)
}

func (f *fixture) Resize(_ context.Context, name string, timeout time.Duration) (uint64, error) {
	return 1 << 31, f.note(name, timeout)
}

func (f *fixture) Mount(_ context.Context, name string, m volume.Mount, timeout time.Duration) error {
	return f.note(name, m, timeout)
}

func (f *fixture) Unmount(_ context.Context, directory string, options volume.Unmount) error {
	return f.note(directory, options)
}

func (f *fixture) Discover(_ context.Context, d volume.Discovery) ([]volume.Target, error) {
	return []volume.Target{{Name: target + "\x1b[2J", Portals: []volume.Portal{first}}}, f.note(d)
}

func (f *fixture) Fence(_ context.Context, luns []volume.Spec, options volume.Fence) error {
	return f.note(luns, options)
}

func (f *fixture) Release(_ context.Context, lun volume.Spec, timeout time.Duration) error {
	return f.note("release", lun, timeout)
}

func (f *fixture) Qualify(_ context.Context, lun volume.Spec, timeout time.Duration) ([]volume.Finding, error) {
	err := f.note("qualify", lun, timeout)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.findings, err
}

func (f *fixture) PreviewAdopt(a volume.Adoption) ([]string, error) {
	return []string{"adopt " + a.Device}, nil
}

func (f *fixture) Adopt(_ context.Context, a volume.Adoption) (volume.Status, error) {
	status, _ := f.Volume(a.Name)
	return status, f.note(a)
}

func (f *fixture) Leaks(_ context.Context, timeout time.Duration) ([]volume.Leak, error) {
	err := f.note(timeout)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.leaks, err
}

func (f *fixture) Adoptable(context.Context, time.Duration) ([]volume.Adoptable, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.adoptable, nil
}

func (f *fixture) RemoveLeaks(_ context.Context, ids []string, timeout time.Duration) ([]string, error) {
	return []string{"disk:sdb", "session:3"}, f.note(ids, timeout)
}

func (f *fixture) leak(leaks ...volume.Leak) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.leaks = leaks
}

func (f *fixture) find(findings ...volume.Finding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.findings = findings
}

func (f *fixture) Volumes() []volume.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.volumes))
}

func (f *fixture) Volume(name string) (volume.Status, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	status, ok := f.volumes[name]
	return status, ok
}

func (f *fixture) Record(name string) *records.Record {
	status, found := f.Volume(name)
	if !found {
		return nil
	}
	spec := volume.Spec{Name: name, Target: status.Target, LUN: status.LUN, Portals: status.Portals, RideOut: status.RideOut, Labels: status.Labels}
	return &records.Record{Spec: spec, Phase: records.Phase(status.State), LUN: records.LUN{Size: status.Size}}
}

func (*fixture) Size(context.Context, volume.Status, time.Duration) (uint64, error) {
	return 1 << 31, nil
}

func (f *fixture) Recover(_ context.Context, name string, timeout time.Duration) (bool, error) {
	return true, f.note(name, timeout)
}

func (f *fixture) Trim(_ context.Context, name string, timeout time.Duration) (uint64, error) {
	return 1 << 20, f.note(name, timeout)
}

func (f *fixture) Repair(name string) error { return f.note(name) }
func (*fixture) Defaults() volume.Defaults  { return defaults }
func (*fixture) HostID() string             { return "host-1" }

type result struct {
	status         int
	stdout, stderr string
}

func (f *fixture) runTo(stdout, stderr io.Writer, command string) int {
	a := &app{
		lund: client.New(client.Config{}), stdin: strings.NewReader(f.stdin), stdout: stdout, stderr: stderr,
		progress: f.terminal, width: standardWidth, look: f.look, machine: func() doctor.Machine { return f.machine },
		mountUnitRequires: func(_ context.Context, volume string) (bool, error) { return volume == "in-fstab", nil },
	}
	defer a.lund.Close()
	return a.run(f.t.Context(), strings.Fields(command))
}

func (f *fixture) run(command string) result {
	var stdout, stderr strings.Builder
	status := f.runTo(&stdout, &stderr, command)
	return result{status, stdout.String(), stderr.String()}
}

func (f *fixture) expect(command string, want result) {
	f.t.Helper()
	if got := f.run(command); got != want {
		f.t.Errorf("lunctl %s: status %d, want %d\n--- stdout\n%s--- want\n%s--- stderr\n%s--- want\n%s",
			command, got.status, want.status, got.stdout, want.stdout, got.stderr, want.stderr)
	}
}

// running is a command in the background, and a writer for both its outputs.
type running struct {
	t      *testing.T
	lines  chan string
	status chan int
}

func (f *fixture) background(command string) running {
	r := running{f.t, make(chan string, 100), make(chan int, 1)}
	go func() { r.status <- f.runTo(r, r, command) }()
	return r
}

func (r running) Write(p []byte) (int, error) {
	for line := range strings.Lines(string(p)) {
		r.lines <- line
	}
	return len(p), nil
}

// next checks that each of the next lines holds the given words.
func (r running) next(words ...string) {
	r.t.Helper()
	for _, want := range words {
		if got := bustest.Receive(r.t, r.lines); !strings.Contains(got, want) {
			r.t.Fatalf("got %q, want %q in it", got, want)
		}
	}
}

func (r running) exits(want int) {
	r.t.Helper()
	if got := bustest.Receive(r.t, r.status); got != want {
		r.t.Errorf("the status is %d, want %d", got, want)
	}
}
