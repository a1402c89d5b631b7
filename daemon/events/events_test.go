package events

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
)

type recorder struct {
	mu     sync.Mutex
	events []host.Event
}

func (r *recorder) notify(event host.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

// want checks the events since the last call, in any order.
func (r *recorder) want(t *testing.T, want ...host.Event) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.events) != len(want) || slices.ContainsFunc(want, func(e host.Event) bool { return !slices.Contains(r.events, e) }) {
		t.Errorf("got %+v\nwant %+v", r.events, want)
	}
	r.events = nil
}

func TestUevents(t *testing.T) {
	const disk = "DEVPATH=/devices/platform/host3/session12/target3:0:0/3:0:0:"
	const dm = "SUBSYSTEM=block DEVPATH=/devices/virtual/block/dm-"
	tree := sysfstest.New(t)
	tree.Put("devices/virtual/block", sysfstest.Files{"dm-1/dm/uuid": "mpath-37\n"})
	var r recorder
	u := &uevents{sys: tree.Root, notify: r.notify, relist: func(int) {}}
	on := func(kind host.EventKind, lun uint64) host.Event { return host.Event{Kind: kind, Session: 12, LUN: lun} }
	for text, want := range map[string][]host.Event{
		"SUBSYSTEM=iscsi_session DEVPATH=/devices/platform/host3/session12/iscsi_session/session12": {on(host.SessionChanged, 0)},

		disk + "7/block/sdb SUBSYSTEM=block DEVTYPE=disk":                {on(host.DiskChanged, 7)},
		disk + "7/block/sdb/sdb1 SUBSYSTEM=block DEVTYPE=partition":      nil,
		disk + "16684 SUBSYSTEM=scsi":                                    {on(host.DiskChanged, 16684), on(host.DiskChanged, 300)},
		disk + "7 SUBSYSTEM=scsi SDEV_UA=CAPACITY_DATA_HAS_CHANGED":      {on(host.LUNChanged, 7)},
		disk + "7 SUBSYSTEM=scsi SDEV_UA=REPORTED_LUNS_DATA_HAS_CHANGED": {on(host.LUNsChanged, 0)},
		"SUBSYSTEM=scsi DEVPATH=/devices/pci0/host0/target0:0:0/0:0:0:0": nil,
		dm + "0 DM_ACTION=PATH_FAILED DM_UUID=mpath-36":                  {{Kind: host.MapChanged, WWID: "36"}},
		dm + "1":               {{Kind: host.MapChanged, WWID: "37"}},
		dm + "2 DM_UUID=LVM-x": nil,
	} {
		pairs := strings.ReplaceAll(text, " ", "\x00")
		u.handle([]byte("change@/devices/x\x00" + pairs))
		r.want(t, want...)

		header := []byte(strings.Repeat("\xff", 40))
		copy(header, "libudev\x00")
		binary.NativeEndian.PutUint32(header[16:], 40)
		u.handle(append(header, pairs...))
		if !strings.Contains(text, "SUBSYSTEM=block") {
			want = nil
		}
		r.want(t, want...)
		u.handle(header[:30])
		r.want(t)
	}
}

func TestQuietChangesOfStateAreNoticed(t *testing.T) {
	tree := sysfstest.New(t)
	dir, disks := tree.Session(1, "iqn.db")
	session, disk := host.Event{Kind: host.SessionChanged, Session: 1}, host.Event{Kind: host.DiskChanged, Session: 1, LUN: 4}
	var r recorder
	s := newStates(tree.Root, r.notify)
	s.poll()
	r.want(t, session)

	tree.Put(disks, sysfstest.Files{"1:0:0:4/state": "running"})
	s.poll()
	r.want(t)
	s.relist(1)
	s.poll()
	r.want(t, disk)

	tree.Put("", sysfstest.Files{dir + "/state": "FAILED", disks + "/1:0:0:4/state": "blocked"})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s.run(ctx) // polls once, and closes the files
	r.want(t, session, disk)
}

func TestAReconnectionBetweenTwoPollsIsNoticed(t *testing.T) {
	tree := sysfstest.New(t)
	tree.Session(1, "iqn.db")
	connect := func(port string) {
		tree.Put("class/iscsi_connection/connection1:0", sysfstest.Files{"local_port": port})
	}
	connect("40000")
	session := host.Event{Kind: host.SessionChanged, Session: 1}
	var r recorder
	s := newStates(tree.Root, r.notify)
	s.poll()
	r.want(t, session, session)

	connect("40002")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s.run(ctx) // polls once, and closes the files
	r.want(t, session)
}

type failingSocket chan error

func (s failingSocket) Read([]byte) (int, error) { return 0, <-s }
func (failingSocket) Close() error               { return nil }

func TestEveryGapIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recorder
		failures, opened := make(failingSocket), 0
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			failures <- unix.ENOBUFS
			failures <- unix.EIO
			time.Sleep(time.Minute)
			cancel()
			failures <- unix.EBADF
		}()
		open := func() (socket, error) {
			opened++
			return failures, nil
		}
		u := &uevents{notify: r.notify, relist: func(int) {}}
		follow(ctx, slog.New(slog.DiscardHandler), func() error { return u.listen(ctx, open) })
		lost := host.Event{Kind: host.Lost}
		r.want(t, lost, lost, lost)
		if opened != 2 {
			t.Errorf("subscribed %d times", opened)
		}
	})
}

func TestNetworkNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const up = unix.IFF_UP | unix.IFF_RUNNING
		var r recorder
		n := newNetwork(r.notify)
		n.links = func() map[int]uint32 { return map[int]uint32{2: up} }
		n.behind = func(int) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")} }
		n.begin()
		r.want(t, host.Event{Kind: host.Lost})
		go n.run(t.Context())
		expect := func(prefixes ...string) {
			t.Helper()
			time.Sleep(time.Minute)
			var events []host.Event
			for _, text := range prefixes {
				prefix, _ := netip.ParsePrefix(text)
				events = append(events, host.Event{Kind: host.NetworkChanged, Network: prefix})
			}
			r.want(t, events...)
		}
		link := func(flags uint32) {
			update := netlink.LinkUpdate{Header: unix.NlMsghdr{Type: unix.RTM_NEWLINK}}
			update.Index, update.Flags = 2, flags
			n.handleLink(update)
		}
		change := func(change uint16, kind int, to string) {
			network, _ := netlink.ParseIPNet(to)
			n.handleRoute(netlink.RouteUpdate{Type: change, Route: netlink.Route{Type: kind, Dst: network}})
		}
		route := func(kind int, last byte) { change(unix.RTM_NEWROUTE, kind, fmt.Sprintf("192.0.2.%d/32", last)) }
		address := func(text string, added bool, flags int) {
			network, _ := netlink.ParseIPNet(text)
			n.handleAddress(netlink.AddrUpdate{LinkAddress: *network, NewAddr: added, Flags: flags})
		}

		link(up)
		link(unix.IFF_UP)
		route(unix.RTN_LOCAL, 1)
		expect()
		link(up)
		expect("198.51.100.0/24")

		address("2001:db8::2/64", true, unix.IFA_F_TENTATIVE)
		address("192.0.2.34/28", false, 0)
		change(unix.RTM_NEWROUTE, unix.RTN_BLACKHOLE, "203.0.113.0/24")
		expect()
		change(unix.RTM_DELROUTE, unix.RTN_BLACKHOLE, "203.0.113.0/24")
		expect("203.0.113.0/24")

		address("192.0.2.18/28", true, 0)
		change(unix.RTM_NEWROUTE, unix.RTN_UNICAST, "::/0")
		route(unix.RTN_UNICAST, 1)
		route(unix.RTN_UNICAST, 1)
		expect("192.0.2.16/28", "::/0", "192.0.2.1/32")

		for last := range byte(200) {
			route(unix.RTN_UNICAST, last)
		}
		expect("any")
	})
}

func TestASubscriptionFallsBackToASmallBufferAndStopsWithAnUpdateUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := false
		updates, stop, err := subscribe(func(updates chan<- int, done <-chan struct{}, force bool) error {
			if force {
				return unix.EPERM
			}
			go func() {
				defer close(updates)
				updates <- 1
				updates <- 2
				<-done
				ended = true
			}()
			return nil
		})
		if err != nil || <-updates != 1 {
			t.Fatalf("no update came: %v", err)
		}
		stop()
		if !ended {
			t.Error("stop returned before the subscription ended")
		}
	})
}
