package service

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/bustest"
)

func (f *fixture) subscribe() <-chan *dbus.Signal {
	must(f.t, f.conn.AddMatchSignal(dbus.WithMatchSender(api.BusName)))
	signals := make(chan *dbus.Signal)
	f.conn.Signal(signals)
	return signals
}

func TestSignalsPrecedeTheReply(t *testing.T) {
	f := start(t)
	signals := f.subscribe()
	check := func(call *dbus.Call, want, name string) {
		t.Helper()
		must(t, call.Err)
		signal := bustest.Receive(t, signals)
		if signal.Name != want || signal.Body[0] != api.VolumePath(name) || signal.Sequence > call.ResponseSequence {
			t.Fatalf("got %s %v as message %d; want %s before %d", signal.Name, signal.Body[0], signal.Sequence, want, call.ResponseSequence)
		}
	}
	for i := range 50 {
		name := fmt.Sprint("v", i)
		check(f.call("Attach", name, target, []string{"192.0.2.17"}, uint64(0), opts{}), api.InterfacesAdded, name)
		check(f.call("Detach", name, opts{}), api.InterfacesRemoved, name)
	}
}

func TestOneChangeIsOneSignalOfWhatDiffers(t *testing.T) {
	f := start(t)
	signals := f.subscribe()
	f.engine.set(healthy("db"))
	must(t, f.call("ListVolumes").Err) // waits for the signal, if there were one

	status := healthy("db")
	status.Health, status.Reason, status.Paths[0].State = volume.Down, "no path", volume.PathDown
	f.engine.set(status)
	signal := bustest.Receive(t, signals)
	if signal.Name != api.PropertiesChanged || signal.Path != api.VolumePath("db") || signal.Body[0] != api.Volume {
		t.Fatalf("got %+v", signal)
	}
	if got := slices.Sorted(maps.Keys(signal.Body[1].(dict))); !slices.Equal(got, []string{"Health", "Paths", "Reason"}) {
		t.Errorf("the signal carries %v", got)
	}
	f.engine.remove("db")
	if signal := bustest.Receive(t, signals); signal.Name != api.InterfacesRemoved {
		t.Errorf("a second signal came: %+v", signal)
	}
}

func TestServiceWaitsForTheBusAndOutlivesIt(t *testing.T) {
	f := prepare(t)
	f.bus.Stop()
	f.run() // ready without a bus
	for _, name := range []string{"before", "between"} {
		f.engine.set(healthy(name))
		f.bus.Start()
		f.bus.AwaitName(api.BusName)
		f.conn = f.bus.Connect()
		must(t, f.call("GetVolume", name).Err)

		signals := f.subscribe()
		f.engine.remove(name)
		bustest.Receive(t, signals)
		f.bus.Stop()
	}
}

func TestServiceTakesItsNameOnceItIsFree(t *testing.T) {
	f := prepare(t)
	_, err := f.conn.RequestName(api.BusName, 0)
	must(t, err)
	f.run()
	_, err = f.conn.ReleaseName(api.BusName)
	must(t, err)
	f.bus.AwaitName(api.BusName)
	must(t, f.call("ListVolumes").Err)
}

// beginAttach starts a call that stays in the engine until work returns.
func (f *fixture) beginAttach(work func(context.Context) error) (context.Context, <-chan *dbus.Call) {
	entered := make(chan context.Context, 1)
	f.engine.do(func(ctx context.Context) error {
		entered <- ctx
		return work(ctx)
	})
	call := f.conn.Object(api.BusName, api.ManagerPath).Go(api.Manager+".Attach", 0, nil, validArgs("Attach", nil)...)
	ctx := bustest.Receive(f.t, entered)
	f.engine.do(nil)
	return ctx, call.Done
}

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestWorkOutlivesTheBusAndHoldsUpNobody(t *testing.T) {
	f := start(t)
	work, _ := f.beginAttach(untilStopped)
	must(t, f.callWith("Detach", nil).Err)
	f.bus.Stop()
	f.bus.Start()
	f.bus.AwaitName(api.BusName)
	if work.Err() != nil {
		t.Error("the attach was cancelled")
	}
}

func TestAStopLetsCallsReply(t *testing.T) {
	f := start(t)
	_, done := f.beginAttach(func(ctx context.Context) error {
		<-ctx.Done()
		// A round trip, during which a service that did not wait would hang up.
		wantError(t, f.callWith("Detach", nil).Err, "org.lund.iscsi1.Error.HostNotReady", "stopping")
		return ctx.Err()
	})
	f.stop()
	wantError(t, bustest.Receive(t, done).Err, "org.lund.iscsi1.Error.HostNotReady", "stopping")
}

func TestAStuckCallDoesNotHoldUpAStop(t *testing.T) {
	f := start(t)
	f.beginAttach(func(context.Context) error {
		<-t.Context().Done()
		return nil
	})
	f.stop()
}
