package engine_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/upper"
	"github.com/lund-storage/lund/daemon/volume"
)

// BenchmarkReconciler attaches LUNs of one target by two portals, all at once. Its figures are for each
// volume and each event, so they are the same at both sizes if the engine is linear. They include the fake's own share.
func BenchmarkReconciler(b *testing.B) {
	for _, n := range []uint64{400, 4000} {
		b.Run(fmt.Sprint(n, " volumes"), func(b *testing.B) { benchmarkReconciler(b, n) })
	}
}

// watched tells when the engine has looked at the first volume's map.
type watched struct {
	driver.Maps
	wwid   string
	armed  atomic.Bool
	looked chan struct{}
}

func (h *watched) Map(wwid string) (*host.Map, error) {
	if wwid == h.wwid && h.armed.Swap(false) {
		h.looked <- struct{}{}
	}
	return h.Maps.Map(wwid)
}

func benchmarkReconciler(b *testing.B, n uint64) {
	w := &world{Fake: hosttest.New(), t: b, records: map[string][]byte{}, metrics: map[string]int{}}
	w.Calm()
	w.AddTarget(iqn, p1, p2)
	for lun := range n {
		w.SetLUN(iqn, lun, disk(lun))
	}
	settings := config.Default().Settings
	settings.CheckInterval = time.Hour // so that no routine check counts as an event's cost
	drivers := new(upper.Fake).Add(w.Process().Drivers(), nil)
	machine := &watched{Maps: drivers.Maps, wwid: disk(0).WWID, looked: make(chan struct{}, 1)}
	drivers.Maps = machine
	w.lund = engine.New(drivers, store{w, func(string) bool { return true }}, settings, slog.New(slog.DiscardHandler), countingMetrics{w})
	w.ok(w.lund.Start(b.Context(), volume.Declarations{}, func(string) {}))
	defer w.lund.Stop(context.Background())

	memory, cpu := liveMemory(), cpuTime(b)
	var attaches sync.WaitGroup
	for lun := range n {
		attaches.Go(func() {
			if err := w.try(spec(lun, p1, p2), atLeast(2)); err != nil {
				b.Error(err)
			}
		})
	}
	attaches.Wait()
	for lun := range n {
		for status, _ := w.lund.Volume(spec(lun).Name); status.RideOutInForce == "" && !b.Failed(); status, _ = w.lund.Volume(status.Name) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	b.ReportMetric(float64((cpuTime(b)-cpu).Microseconds())/float64(n), "cpu-µs/attach")
	b.ReportMetric((liveMemory()-memory)/float64(n)/1000, "kB/volume")

	const events = 20000
	cpu = cpuTime(b)
	for range events {
		machine.armed.Store(true)
		w.Emit(host.Event{Kind: host.MapChanged, WWID: machine.wwid})
		<-machine.looked
	}
	b.ReportMetric(float64((cpuTime(b)-cpu).Microseconds())/events, "cpu-µs/event")
	b.ReportMetric(0, "ns/op") // which would be the fake's waiting
}

func cpuTime(b *testing.B) time.Duration {
	var usage unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveMemory() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}
