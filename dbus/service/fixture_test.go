package service

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/bustest"
)

const target = "iqn.2026-01.org.example:db"

var (
	portal   = volume.Portal{Host: "192.0.2.17", Port: 3260}
	defaults = volume.Defaults{
		Wait:    volume.Wait{MinPaths: 2, Grace: 3 * time.Second, Timeout: 7 * time.Second},
		RideOut: volume.RideOut(11 * time.Second),
	}
)

// The requests that have no type of their own in package volume.
type (
	attachRequest struct {
		Spec volume.Spec
		Wait volume.Wait
	}
	mountRequest struct {
		Name    string
		Mount   volume.Mount
		Timeout time.Duration
	}
	unmountRequest struct {
		Directory string
		Options   volume.Unmount
	}
	repairRequest string
	resizeRequest time.Duration
	fenceRequest  struct {
		LUNs    []volume.Spec
		Options volume.Fence
	}
	releaseRequest struct {
		LUN     volume.Spec
		Timeout time.Duration
	}
	qualifyRequest releaseRequest
)

// fakeEngine notes what it is asked, and does what hook says.
type fakeEngine struct {
	changed func(string)

	mu       sync.Mutex
	volumes  map[string]volume.Status
	requests []any
	hook     func(context.Context) error
}

func (e *fakeEngine) note(ctx context.Context, request any) error {
	e.mu.Lock()
	e.requests = append(e.requests, request)
	hook := e.hook
	e.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(ctx)
}

func (e *fakeEngine) take() (requests []any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	requests, e.requests = e.requests, nil
	return requests
}

func (e *fakeEngine) do(hook func(context.Context) error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hook = hook
}

func (e *fakeEngine) set(status volume.Status) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.volumes[status.Name] = status
	e.changed(status.Name)
}

func (e *fakeEngine) remove(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.volumes, name)
	e.changed(name)
}

func (e *fakeEngine) Attach(ctx context.Context, spec volume.Spec, wait volume.Wait) (volume.Status, error) {
	if err := e.note(ctx, attachRequest{spec, wait}); err != nil {
		return volume.Status{}, err
	}
	e.set(healthy(spec.Name))
	return healthy(spec.Name), nil
}

func (e *fakeEngine) Detach(ctx context.Context, name string, options volume.Detach) error {
	defer e.remove(name)
	return e.note(ctx, options)
}

func (e *fakeEngine) Update(ctx context.Context, _ string, change volume.Change) error {
	return e.note(ctx, change)
}

func (e *fakeEngine) Repair(name string) error {
	return e.note(context.Background(), repairRequest(name))
}

func (e *fakeEngine) Resize(ctx context.Context, _ string, timeout time.Duration) (uint64, error) {
	return 1 << 31, e.note(ctx, resizeRequest(timeout))
}

func (e *fakeEngine) Mount(ctx context.Context, name string, m volume.Mount, timeout time.Duration) error {
	return e.note(ctx, mountRequest{name, m, timeout})
}

func (e *fakeEngine) Unmount(ctx context.Context, directory string, options volume.Unmount) error {
	return e.note(ctx, unmountRequest{directory, options})
}

func (e *fakeEngine) Discover(ctx context.Context, d volume.Discovery) ([]volume.Target, error) {
	return []volume.Target{{Name: target + "\xff", Portals: []volume.Portal{portal}}}, e.note(ctx, d)
}

func (e *fakeEngine) Fence(ctx context.Context, luns []volume.Spec, options volume.Fence) error {
	return e.note(ctx, fenceRequest{luns, options})
}

func (e *fakeEngine) Release(ctx context.Context, lun volume.Spec, timeout time.Duration) error {
	return e.note(ctx, releaseRequest{lun, timeout})
}

func (*fakeEngine) Record(string) *records.Record { return nil }

func (e *fakeEngine) Recover(ctx context.Context, name string, _ time.Duration) (bool, error) {
	return true, e.note(ctx, "recover "+name)
}

func (e *fakeEngine) Trim(ctx context.Context, _ string, timeout time.Duration) (uint64, error) {
	return 1 << 20, e.note(ctx, timeout)
}

func (*fakeEngine) PreviewFence(context.Context, []volume.Spec, volume.Fence) ([]string, error) {
	return []string{"reserve"}, nil
}

func (*fakeEngine) PreviewRelease(context.Context, volume.Spec, time.Duration) ([]string, error) {
	return nil, nil
}

func (e *fakeEngine) LUNs(ctx context.Context, target volume.Spec, _ time.Duration) ([]volume.OfferedLUN, error) {
	return []volume.OfferedLUN{{LUN: 1, Vendor: "\xff"}}, e.note(ctx, target)
}

func (*fakeEngine) Size(context.Context, volume.Status, time.Duration) (uint64, error) {
	return 1 << 31, nil
}

func (*fakeEngine) List() volume.Drains { return volume.Drains{{Portal: portal}, {Interface: "eth1"}} }

func (e *fakeEngine) Drain(ctx context.Context, d volume.Drain, _ time.Duration) error {
	return e.note(ctx, d)
}

func (e *fakeEngine) Undrain(ctx context.Context, d volume.Drain, _ time.Duration) error {
	return e.note(ctx, d)
}

func (*fakeEngine) PreviewDrain(context.Context, volume.Drain) ([]string, error) {
	return []string{"drain"}, nil
}
func (*fakeEngine) PreviewUndrain(volume.Drain) []string { return nil }

func readIO(status volume.Status) (volume.IO, bool) { return volume.IO{Volume: status.Name}, true }

func (e *fakeEngine) Qualify(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]volume.Finding, error) {
	return []volume.Finding{{Check: "abort", Verdict: volume.CheckFailed, Detail: "no\xff"}}, e.note(ctx, qualifyRequest{lun, timeout})
}

func (e *fakeEngine) PreviewAdopt(a volume.Adoption) ([]string, error) {
	return []string{"adopt " + a.Device}, nil
}

func (e *fakeEngine) Adopt(ctx context.Context, a volume.Adoption) (volume.Status, error) {
	return healthy(a.Name), e.note(ctx, a)
}

func (e *fakeEngine) Leaks(ctx context.Context, timeout time.Duration) ([]volume.Leak, error) {
	return []volume.Leak{{ID: "session:3", Target: target + "\xff"}}, e.note(ctx, timeout)
}

func (e *fakeEngine) Adoptable(ctx context.Context, timeout time.Duration) ([]volume.Adoptable, error) {
	return []volume.Adoptable{{Name: "mpatha", Target: target + "\xff"}}, e.note(ctx, timeout)
}

func (e *fakeEngine) RemoveLeaks(ctx context.Context, ids []string, _ time.Duration) ([]string, error) {
	return nil, e.note(ctx, ids)
}

func (e *fakeEngine) Volumes() []volume.Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.volumes), func(a, b volume.Status) int { return strings.Compare(a.Name, b.Name) })
}

func (e *fakeEngine) Volume(name string) (volume.Status, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	status, ok := e.volumes[name]
	return status, ok
}

func (*fakeEngine) Defaults() volume.Defaults { return defaults }
func (*fakeEngine) HostID() string            { return "host-1" }

func healthy(name string) volume.Status {
	return volume.Status{
		Name: name, Target: target, LUN: 3, Portals: []volume.Portal{portal}, Device: "/dev/mapper/" + name,
		State: volume.Attached, Health: volume.Healthy, PathsUp: 1, PathsWanted: 1,
		Paths: []volume.PathStatus{{Portal: portal, State: volume.PathUp, Since: time.UnixMicro(1234)}},
	}
}

type fixture struct {
	t       *testing.T
	bus     *bustest.Bus
	engine  *fakeEngine
	service *Service
	conn    *dbus.Conn
	stop    func()
}

// prepare returns a fixture whose service is not running yet.
func prepare(t *testing.T) *fixture {
	f := &fixture{t: t, bus: bustest.New(t), engine: &fakeEngine{volumes: map[string]volume.Status{}}}
	f.service = New(Backend{Engine: f.engine, Prober: f.engine, Inventory: f.engine, Surveyor: f.engine, Drains: f.engine, ReadIO: readIO}, "1.2.3", slog.New(slog.NewTextHandler(t.Output(), nil)))
	f.engine.changed = f.service.Changed
	f.engine.set(healthy("db"))
	f.conn = f.bus.Connect()
	return f
}

func (f *fixture) run() *fixture {
	f.stop = bustest.Serve(f.t, f.service.Run)
	return f
}

func start(t *testing.T) *fixture { return prepare(t).run() }

// startForStranger runs a service to which the test's user is not root.
func startForStranger(t *testing.T) *fixture {
	f := prepare(t)
	f.service.self++
	return f.run()
}

func (f *fixture) callAt(path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	return f.conn.Object(api.BusName, path).Call(method, 0, args...)
}

func (f *fixture) call(method string, args ...any) *dbus.Call {
	return f.callAt(api.ManagerPath, api.Manager+"."+method, args...)
}

// opts is an a{sv} that is short to write.
type opts = map[string]any

// validArgs returns arguments with which a method of the Manager succeeds.
func validArgs(method string, options opts) []any {
	return map[string][]any{
		"Attach":        {"db", target, []string{"192.0.2.17"}, uint64(3), options},
		"Detach":        {"other", options},
		"Update":        {"db", options},
		"Repair":        {"db"},
		"Resize":        {"db", options},
		"Mount":         {"db", "/srv/db", options},
		"Unmount":       {"/srv/db", options},
		"Discover":      {"192.0.2.17", options},
		"Fence":         {[]opts{lunRow(nil)}, options},
		"Release":       {target, []string{"192.0.2.17"}, uint64(3), options},
		"Qualify":       {target, []string{"192.0.2.17"}, uint64(3), options},
		"Adopt":         {"db", "/dev/sdb", options},
		"ListLeaks":     {options},
		"ListAdoptable": {options},
		"RemoveLeaks":   {[]string{"session:3"}, options},
		"ListLuns":      {target, []string{"192.0.2.17"}, options},
		"Drain":         {"192.0.2.17", options},
		"Undrain":       {"192.0.2.17", options},
		"Recover":       {"db", options},
		"Trim":          {"db", options},
		"ReadCounters":  {[]string{"db"}},
		"Preview":       {"Repair", []dbus.Variant{dbus.MakeVariant("db")}},
		"GetVolume":     {"db"},
	}[method]
}

// lunRow returns one of Fence's LUNs. The value nil takes a key out.
func lunRow(changes opts) opts {
	row := opts{"target": target, "portals": []string{"192.0.2.17"}, "lun": 3}
	maps.Copy(row, changes)
	maps.DeleteFunc(row, func(_ string, value any) bool { return value == nil })
	return row
}

func (f *fixture) callWith(method string, options opts) *dbus.Call {
	return f.call(method, validArgs(method, options)...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, name, words string) {
	t.Helper()
	var remote dbus.Error
	if !errors.As(err, &remote) || remote.Name != name || !strings.Contains(err.Error(), words) {
		t.Errorf("got %s: %v\nwant %s: ...%s...", remote.Name, err, name, words)
	}
}

const (
	invalidArgs  = "org.freedesktop.DBus.Error.InvalidArgs"
	accessDenied = "org.freedesktop.DBus.Error.AccessDenied"
)
