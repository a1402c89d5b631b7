package multipath

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

type files = sysfstest.Files

const uuid = "mpath-36"

var theMap = host.Map{WWID: "36"}

// machine is a device-mapper and a multipathd that keep one log of what they are asked.
type machine struct {
	*Maps
	sysfstest.Tree
	t *testing.T

	lock    sync.Mutex
	devices map[string]*devmapper.Device
	log     []string
}

func newMachine(t *testing.T) *machine {
	m := &machine{Tree: sysfstest.New(t), t: t, devices: map[string]*devmapper.Device{}}
	var err error
	m.Maps, err = newMaps(slog.New(slog.DiscardHandler), m.Root, fakeMapper{m}, m.Path("s"), m.Path("conf.d/lund.conf"))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// serve starts multipathd. answer is called with the machine locked.
func (m *machine) serve(answer func(command string) string) {
	// The test's own name may make its directory too long for a socket.
	m.t.Chdir(m.Root)
	m.daemon.address = "s"
	listener, err := net.Listen("unix", "s")
	if err != nil {
		m.t.Fatal(err)
	}
	var group sync.WaitGroup
	m.t.Cleanup(func() {
		_ = listener.Close()
		group.Wait()
	})
	group.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if command, err := receive(conn); err == nil {
				m.lock.Lock()
				m.log = append(m.log, command)
				reply := answer(command)
				m.lock.Unlock()
				_ = send(conn, reply+"\n")
			}
			_ = conn.Close()
		}
	})
}

func always(reply string) func(string) string { return func(string) string { return reply } }

func (m *machine) addMap(opens int) {
	m.devices[uuid] = &devmapper.Device{Name: "mpatha", Minor: 3, Opens: opens, Sectors: 8, Type: "multipath", Params: "1 queue_if_no_path"}
}

func (m *machine) addPartition(opens int) {
	m.devices[uuid].Opens++
	m.devices["part1-"+uuid] = &devmapper.Device{Minor: 4, Opens: opens}
	m.Put("block", files{"dm-3/holders/dm-4": "", "dm-4/dm/uuid": "part1-" + uuid})
}

func (m *machine) addDisk(name string) host.Disk {
	m.Put("block/"+name, files{"device/state": "running", "holders/dm-3": "", "size": "8"})
	return host.Disk{Name: name, Instance: sysfs.Inode(m.Path("block", name, "device")), Settled: true}
}

func (m *machine) check(err error, kind volume.Kind, log ...string) {
	m.t.Helper()
	m.lock.Lock()
	defer m.lock.Unlock()
	if volume.KindOf(err) != kind || !slices.Equal(m.log, log) {
		m.t.Errorf("got %q (%v) after %q\nwant %q after %q", volume.KindOf(err), err, m.log, kind, log)
	}
	m.log = nil
}

type fakeMapper struct{ m *machine }

func (f fakeMapper) with(uuid, entry string, act func(*devmapper.Device) error) error {
	f.m.lock.Lock()
	defer f.m.lock.Unlock()
	if f.m.devices[uuid] == nil {
		return unix.ENXIO
	}
	if entry != "" {
		f.m.log = append(f.m.log, "kernel: "+entry)
	}
	return act(f.m.devices[uuid])
}

func (f fakeMapper) Table(uuid string) (devmapper.Device, error) { return f.Status(uuid) }

func (f fakeMapper) Status(uuid string) (device devmapper.Device, err error) {
	err = f.with(uuid, "", func(d *devmapper.Device) error {
		device = *d
		return nil
	})
	return device, err
}

func (f fakeMapper) Message(uuid, text string) error {
	return f.with(uuid, text, func(d *devmapper.Device) error {
		switch text {
		case queueIfNoPath:
			d.Params += " " + queueIfNoPath
		case failIfNoPath:
			d.Params = strings.ReplaceAll(d.Params, queueIfNoPath, "")
		}
		return nil
	})
}

func (f fakeMapper) Swap(uuid string, table devmapper.Device) error {
	return f.with(uuid, "swap in "+table.Type, func(d *devmapper.Device) error {
		d.Type, d.Sectors = table.Type, table.Sectors
		return nil
	})
}

func (f fakeMapper) Remove(name string, deferred bool) error {
	return f.with(name, fmt.Sprint("remove ", name, " ", deferred), func(d *devmapper.Device) error {
		switch {
		case d.Opens == 0:
			delete(f.m.devices, name)
			if name != uuid {
				f.m.devices[uuid].Opens--
			}
		case !deferred:
			return unix.EBUSY
		}
		return nil
	})
}

func TestMapComesFromTheKernel(t *testing.T) {
	m := newMachine(t)
	if got, err := m.Map("36"); got != nil || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	m.addMap(0)
	m.devices[uuid].Params += " 2 0 0 0 2 1 A 0 1 2 8:16 A 0 0 1 E 0 2 2 8:32 F 3 0 1 8:48 F 1 0 1"
	m.Put("dev/block", files{"8:16": "-> ../../block/sdb", "8:32": "-> ../../block/sdc"})
	want := &host.Map{
		WWID: "36", Name: "mpatha", Device: "dm-3", Size: 4096, Queueing: true,
		Paths: map[string]host.MapPath{"sdb": {Active: true}, "sdc": {Failures: 3}},
	}
	if got, err := m.Map("36"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAddPaths(t *testing.T) {
	m := newMachine(t)
	disks := []host.Disk{m.addDisk("sdb"), m.addDisk("sdc")}
	add := func() error { return m.AddPaths(t.Context(), "36", disks) }
	m.check(add(), volume.HostNotReady)
	if m.MultipathdRunning(t.Context()) {
		t.Error("multipathd is said to run")
	}

	replies := []string{"timeout", "ok", "ok", "ok", "blacklisted", "", "ok"}
	m.serve(func(string) (reply string) {
		reply, replies = replies[0], replies[1:]
		return reply
	})
	if !m.MultipathdRunning(t.Context()) {
		t.Error("multipathd is said to be away")
	}
	m.check(add(), "", "add path sdb", "add path sdb", "add path sdc", "add map 36")
	m.addMap(0)
	m.check(add(), volume.Unsupported, "add path sdb", "show config", "add path sdc")
}

func TestRefusedDiskIsAddedAfreshUnlessItIsInTheMap(t *testing.T) {
	m := newMachine(t)
	m.addMap(1)
	disks := []host.Disk{m.addDisk("sdb")}
	replies := []string{"fail", "fail", "ok", "ok"}
	m.serve(func(string) (reply string) {
		reply, replies = replies[0], replies[1:]
		return reply
	})
	m.check(m.AddPaths(t.Context(), "36", disks), volume.Failed, "add path sdb")

	m.Remove("block/sdb/holders/dm-3")
	m.check(m.AddPaths(t.Context(), "36", disks), "", "add path sdb", "del path sdb", "add path sdb")
}

func TestOnlyADiskOutsideTheMapIsForgotten(t *testing.T) {
	for _, unknown := range []string{"fail", "fail\ndevice not found"} {
		t.Run(unknown, func(t *testing.T) {
			m := newMachine(t)
			disk := m.addDisk("sdb")
			m.serve(always(unknown))
			m.check(m.ForgetPath(t.Context(), disk), "")
			m.Remove("block/sdb/holders/dm-3")
			m.check(m.ForgetPath(t.Context(), disk), "", "del path sdb")
		})
	}
}

func TestAFailedMapGetsNoNewTable(t *testing.T) {
	m := newMachine(t)
	m.addMap(1)
	m.devices[uuid].Type = "error"
	m.serve(always("ok"))
	m.check(m.AddPaths(t.Context(), "36", []host.Disk{m.addDisk("sdb")}), volume.Busy)
}

func TestNoCommandNamesASuccessorOrAnUnsafeWord(t *testing.T) {
	m := newMachine(t)
	m.serve(always("ok"))
	old := m.addDisk("sdb")
	m.Remove("block/sdb")
	m.addDisk("sdb")
	m.DropPath(t.Context(), old)
	m.check(m.FailPath(t.Context(), old), "")
	m.check(m.AddPaths(t.Context(), "36", []host.Disk{old}), "")
	m.check(m.daemon.do(t.Context(), "add map", "36 \"x\""), volume.Unsupported)
}

func TestResizeWaitsForEveryPath(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.devices[uuid].Params = "8:16 A 0 8:32 A 0"
	m.Put("", files{"dev/block/8:16": "-> sdb", "dev/block/8:32": "-> sdc", "block/sdb/size": "16", "block/sdc/size": "8"})
	m.serve(always("ok"))
	m.check(m.ResizeMap(t.Context(), theMap, 16*512), volume.Failed)
	m.Put("", files{"block/sdc/size": "16"})
	m.check(m.ResizeMap(t.Context(), theMap, 16*512), "", "resize map dm-3")
}

func TestRemoveMapDoesNotTakeMultipathdsWord(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.addPartition(0)
	m.serve(always("ok"))
	m.check(m.RemoveMap(t.Context(), theMap), "", "del map mpatha", "kernel: remove part1-mpath-36 false", "kernel: remove mpath-36 false")
	m.check(m.RemoveMap(t.Context(), theMap), "")
}

func TestOpenMapKeepsItsPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.addMap(1)
		m.addPartition(0)
		m.check(m.RemoveMap(t.Context(), theMap), volume.Busy)
	})
}

func TestFailedRemovalRestoresQueueing(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.serve(func(command string) string {
		if strings.HasPrefix(command, "del") { // somebody opens it just then
			m.devices[uuid].Opens, m.devices[uuid].Params = 1, "0"
		}
		return "fail"
	})
	m.check(m.removeMap(t.Context(), uuid), volume.Busy, "del map mpatha", "restorequeueing map dm-3", "kernel: queue_if_no_path")
}

func TestKillMapNeedsNoMultipathd(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.addPartition(1)
	ctx, cancel := context.WithTimeout(t.Context(), commandLimit)
	defer cancel()
	m.check(m.FailMap(ctx, theMap), "", "kernel: fail_if_no_path", "kernel: fail_if_no_path", "kernel: swap in error",
		"kernel: remove part1-mpath-36 true", "kernel: remove mpath-36 true")
	if got, err := m.Map("36"); got == nil || !got.Failed {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestConfiguredRideOutWaitsForTheFirstCheckOfANewMap(t *testing.T) {
	m := newMachine(t)
	var listings atomic.Int32
	m.serve(func(command string) string {
		switch {
		case command != listQueueing:
			return "defaults {\n\tpolling_interval 10\n}"
		case listings.Add(1) < 3:
			return theMap.WWID + ",0,300 sec"
		}
		return theMap.WWID + ",1,30 chk"
	})
	mp := host.Map{WWID: theMap.WWID, Queueing: true, Paths: map[string]host.MapPath{"sdb": {Active: true}}}

	got, err := m.ConfiguredRideOut(t.Context(), mp)

	if err != nil || got != volume.RideOut(5*time.Minute) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestConfiguredRideOut(t *testing.T) {
	for name, test := range map[string]struct {
		listed       string
		kernelQueues bool
		want         volume.RideOut
		failure      volume.Kind
	}{
		"a count of checks":        {"2,30 chk", true, volume.RideOut(5 * time.Minute), ""},
		"queue":                    {"2,on", true, volume.Forever, ""},
		"fail":                     {"2,off", false, 0, ""},
		"only the table's feature": {"2,-", true, volume.Forever, ""},
		"lund's overrides":         {"2,99999 chk", true, 0, volume.Busy},
		"an outage":                {"0,40 sec", true, 0, volume.Unreachable},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.serve(func(command string) string {
				if command == listQueueing {
					return theMap.WWID + "," + test.listed
				}
				return "defaults {\n\tpolling_interval 10\n}"
			})

			got, err := m.ConfiguredRideOut(t.Context(), host.Map{WWID: theMap.WWID, Queueing: test.kernelQueues})

			m.check(err, test.failure, "show config", listQueueing)
			if got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}
