package client_test

import (
	"context"
	"fmt"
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
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/service"
)

// fakeEngine only holds volumes. lunctl's tests take the options through the client.
type fakeEngine struct {
	service.Engine
	service.Prober
	service.Surveyor
	bus     *service.Service
	mu      sync.Mutex
	volumes map[string]volume.Status
}

func (e *fakeEngine) Volumes() []volume.Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.volumes))
}

func (e *fakeEngine) Volume(name string) (volume.Status, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	status, ok := e.volumes[name]
	return status, ok
}

func (*fakeEngine) HostID() string           { return "host-1" }
func (*fakeEngine) Repair(kind string) error { return volume.Errorf(volume.Kind(kind), "as asked") }

func (e *fakeEngine) set(status volume.Status) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.volumes[status.Name] = status
	e.bus.Changed(status.Name)
}

func (e *fakeEngine) remove(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.volumes, name)
	e.bus.Changed(name)
}

func prepare(t *testing.T) (*bustest.Bus, *fakeEngine, *client.Client) {
	bus, engine := bustest.New(t), &fakeEngine{volumes: map[string]volume.Status{}}
	engine.bus = service.New(service.Backend{Engine: engine, Prober: engine, Surveyor: engine}, "1.2.3", slog.New(slog.DiscardHandler))
	lund := client.New(client.Config{})
	t.Cleanup(lund.Close)
	return bus, engine, lund
}

func TestErrorsHaveKinds(t *testing.T) {
	bus, engine, lund := prepare(t)
	check := func(err error, want client.Kind) {
		t.Helper()
		if client.KindOf(fmt.Errorf("wrapped: %w", err)) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	check(lund.Repair(t.Context(), ""), client.Unavailable)
	bustest.Serve(t, engine.bus.Run)
	for _, kind := range []client.Kind{client.Busy, client.Reserved, client.Fenced, client.InvalidArgs, "FromANewerLund"} {
		check(lund.Repair(t.Context(), string(kind)), kind)
	}
	check(lund.Repair(t.Context(), "\xff"), client.InvalidArgs)
	_, err := lund.Volume(t.Context(), "absent")
	check(err, client.NotFound)
	late, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	check(lund.Repair(late, ""), client.Timeout)
	bus.Stop()
	check(lund.Repair(t.Context(), ""), client.Unavailable)

	bus.Start()
	bus.AwaitName(api.BusName)
	if got, err := lund.Daemon(t.Context()); got != (client.Daemon{Version: "1.2.3", HostID: "host-1"}) {
		t.Errorf("after the bus came back: %+v, %v", got, err)
	}
}

func TestFormattingHidesSecrets(t *testing.T) {
	chap := client.CHAP{Secret: "hunter2", SecretIn: "hunter2"}
	if got := fmt.Sprintf("%v %+v %#v", chap, chap, &chap); strings.Contains(got, "hunter2") {
		t.Error(got)
	}
}

// watch returns a function that checks the next events, each spelled as type, name and health.
func watch(t *testing.T, lund *client.Client) func(want ...string) {
	events := make(chan string, 100)
	go func() {
		for event := range lund.Watch(t.Context()) {
			events <- strings.TrimSpace(fmt.Sprintln(event.Type, event.Volume.Name, event.Volume.Health))
		}
	}()
	return func(want ...string) {
		t.Helper()
		for i := range want {
			if got := bustest.Receive(t, events); got != want[i] {
				t.Fatalf("got %q, want %q", got, want[i:])
			}
		}
	}
}

func TestWatchReportsWhatChangedWhileLundWasAway(t *testing.T) {
	bus, engine, lund := prepare(t)
	expect := watch(t, lund)
	expect("lost")
	for _, name := range []string{"a", "b", "c"} {
		engine.set(volume.Status{Name: name, Health: volume.Healthy})
	}
	stop := bustest.Serve(t, engine.bus.Run)
	expect("added a healthy", "added b healthy", "added c healthy", "synced")

	stop()
	expect("lost")
	engine.remove("a")
	engine.set(volume.Status{Name: "b", Health: volume.Down})
	bustest.Serve(t, engine.bus.Run)
	expect("changed b down", "removed a healthy", "synced")

	bus.Stop()
	expect("lost")
	bus.Start()
	expect("synced")
	engine.set(volume.Status{Name: "d", Health: volume.Down})
	expect("added d down")
	engine.set(volume.Status{Name: "d", Health: volume.Degraded})
	expect("changed d degraded")
	engine.remove("d")
	expect("removed d degraded")
}

func TestWatchBelievesOnlyLund(t *testing.T) {
	bus, engine, lund := prepare(t)
	engine.set(volume.Status{Name: "db", Health: volume.Down})
	bustest.Serve(t, engine.bus.Run)
	expect := watch(t, lund)
	expect("added db down", "synced")

	other := bus.Connect()
	var names []string
	if err := other.BusObject().Call("org.freedesktop.DBus.ListNames", 0).Store(&names); err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		if strings.HasPrefix(name, ":") {
			other.Send(removalFor(name, "db"), nil)
		}
	}
	other.BusObject().Call("org.freedesktop.DBus.GetId", 0) // the bus has passed them on
	engine.set(volume.Status{Name: "db", Health: volume.Healthy})
	expect("changed db healthy")
}

func TestWatchNeverStepsBack(t *testing.T) {
	_, engine, lund := prepare(t)
	engine.set(volume.Status{Name: "db"})
	bustest.Serve(t, engine.bus.Run)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for size := uint64(1); ctx.Err() == nil; size++ {
			engine.set(volume.Status{Name: "db", Size: size})
		}
	}()
	for range 10 {
		var sizes []uint64
		for event := range lund.Watch(ctx) {
			if event.Type != client.Synced {
				sizes = append(sizes, event.Volume.Size)
			}
			if len(sizes) == 3 {
				break
			}
		}
		if !slices.IsSorted(sizes) {
			t.Fatalf("a volume that only grows had the sizes %v", sizes)
		}
	}
}

func removalFor(destination, name string) *dbus.Message {
	body := []any{api.VolumePath(name), []string{api.Volume}}
	return &dbus.Message{Type: dbus.TypeSignal, Body: body, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldDestination: dbus.MakeVariant(destination),
		dbus.FieldPath:        dbus.MakeVariant(api.ManagerPath),
		dbus.FieldInterface:   dbus.MakeVariant(api.ObjectManager),
		dbus.FieldMember:      dbus.MakeVariant("InterfacesRemoved"),
		dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(body...)),
	}}
}

func (*fakeEngine) Record(string) *records.Record { return nil }
