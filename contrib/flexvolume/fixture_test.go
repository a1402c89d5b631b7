package flexvolume

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/bustest"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/service"
)

const (
	target = "iqn.2026-01.org.example:DB"
	name   = "iqn.2026-01.org.example:db-lun-3"
	secret = "hunter2-hunter2"
)

// fixture is a fake engine behind the real service, on a private bus.
type fixture struct {
	service.Engine
	t       *testing.T
	driver  *Driver
	service *service.Service
	stop    func()
	dir     string

	mu     sync.Mutex
	volume *volume.Status // nil for none
	asked  []any
	hook   func(ctx context.Context, call int) error
}

type attachment struct {
	volume.Spec
	volume.Wait
}

func start(t *testing.T) *fixture {
	bustest.New(t)
	lund := client.New(client.Config{})
	t.Cleanup(lund.Close)
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, driver: New(lund), dir: top + "/data"}
	f.driver.pause, f.driver.lockFile = 0, top+"/lock"
	f.service = service.New(service.Backend{Engine: f}, "1.2.3", slog.New(slog.DiscardHandler))
	f.stop = bustest.Serve(t, f.service.Run)
	return f
}

func (f *fixture) note(ctx context.Context, asked any) error {
	f.mu.Lock()
	f.asked = append(f.asked, asked)
	hook, call := f.hook, len(f.asked)
	f.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(ctx, call)
}

// do says how the engine answers its calls, which it counts from 1.
func (f *fixture) do(hook func(ctx context.Context, call int) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook, f.asked = hook, nil
}

func (f *fixture) failOnce(kind volume.Kind, message string) {
	f.do(func(_ context.Context, call int) error {
		if call == 1 {
			return volume.Errorf(kind, "%s", message)
		}
		return nil
	})
}

func (f *fixture) take() (asked []any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	asked, f.asked = f.asked, nil
	return asked
}

func (f *fixture) Attach(ctx context.Context, spec volume.Spec, wait volume.Wait) (volume.Status, error) {
	return volume.Status{}, f.note(ctx, attachment{spec, wait})
}

func (f *fixture) Mount(ctx context.Context, _ string, m volume.Mount, _ time.Duration) error {
	return f.note(ctx, m)
}

func (f *fixture) Unmount(ctx context.Context, directory string, _ volume.Unmount) error {
	return f.note(ctx, directory)
}

func (f *fixture) Resize(ctx context.Context, name string, _ time.Duration) (uint64, error) {
	return 2048, f.note(ctx, name)
}

func (f *fixture) Volume(wanted string) (volume.Status, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.volume == nil || wanted != name {
		return volume.Status{}, false
	}
	return *f.volume, true
}

// has gives lund the volume that the default options name.
func (f *fixture) has(status volume.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if status.Portals == nil {
		status.Portals = []volume.Portal{{Host: "192.0.2.17", Port: 3260}}
	}
	status.Name, f.volume = name, &status
	f.service.Changed(name)
}

func (*fixture) Defaults() volume.Defaults { return volume.BuiltinDefaults() }
func (*fixture) Volumes() []volume.Status  { return nil }
func (*fixture) HostID() string            { return "host-1" }

type opts = map[string]string

// kubelet returns the JSON that kubelet would send. The value "-" takes a key out.
func kubelet(changes opts) string {
	all := opts{
		"targetPortal": "192.0.2.17", "iqn": target, "lun": "3",
		"kubernetes.io/fsType": "", "kubernetes.io/readwrite": "rw", "kubernetes.io/pvOrVolumeName": "data",
		"kubernetes.io/pod.name": "db-0", "kubernetes.io/mounterArgs.FsGroup": "7",
	}
	for key, value := range changes {
		if strings.HasPrefix(key, secretPrefix) {
			value = base64.StdEncoding.EncodeToString([]byte(value))
		}
		all[key] = value
	}
	maps.DeleteFunc(all, func(_, value string) bool { return value == "-" })
	text, _ := json.Marshal(all)
	return string(text)
}

// expect makes a call, and checks that its whole output is one object with no secret in it.
func (f *fixture) expect(status, words string, args ...string) (r reply) {
	f.t.Helper()
	var out strings.Builder
	f.driver.Run(f.t.Context(), args, &out)
	err := json.Unmarshal([]byte(out.String()), &r)
	if err != nil || r.Status != status || !strings.Contains(r.Message, words) {
		f.t.Errorf("%v\ngot %s want %s: ...%s...", args, &out, status, words)
	}
	if strings.Contains(r.Message, secret) || strings.Contains(r.Message, base64.StdEncoding.EncodeToString([]byte(secret))) {
		f.t.Errorf("a secret is in %s", &out)
	}
	return r
}

// mount returns the one Attach that the options make.
func (f *fixture) mount(changes opts) attachment {
	f.t.Helper()
	f.expect("Success", "", "mount", f.dir, kubelet(changes))
	asked := f.take()
	if len(asked) != 1 {
		f.t.Fatalf("lund was asked %+v", asked)
	}
	return asked[0].(attachment)
}

func (*fixture) Record(string) *records.Record { return nil }
