// Package contract checks that a host behaves as the engine expects. The fake host and a real one both pass it.
package contract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/volume"
)

// Act is something that the contract needs done to the array.
type Act string

// The acts. They concern LUN 0 and both portals.
const (
	Cut     Act = "cut"
	Heal    Act = "heal"
	Grow    Act = "grow" // to twice its size
	Replace Act = "replace"
	Unmap   Act = "unmap"
	Restore Act = "restore"
)

// Stage is a target with one disk, at LUN 0.
type Stage struct {
	Target  string
	Portals [2]volume.Portal
	Closed  volume.Portal // nothing listens here
	CHAP    volume.CHAP
	LUN     hosttest.LUN

	Do   func(Act)                            `json:"-"`
	Open func(device string) (closeIt func()) `json:"-"` // as another process would
}

// Run runs one story on a host, and reports through fail, which must not return. What the
// engine relies on, in the fake and on a real machine alike, is checked here.
func Run(h driver.Host, stage Stage, fail func(error)) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	drivers := wholeHost{
		h.Machine, h.Initiator, h.Disks, h.Maps, h.Reservations, h.Barriers,
		h.Devices, h.Links, h.Mounter, h.MountPoints, h.VolumeUnits, h.Inventory,
	}
	c := &story{wholeHost: drivers, Stage: stage, ctx: ctx, fail: fail}
	watching.Go(func() {
		h.Machine.Watch(ctx, func(event host.Event) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.events = append(c.events, event)
		})
	})
	c.refusals()
	c.logins()
	c.disksAndMap()
	c.inventory()
	c.reservations()
	c.barrier()
	closeDevice := c.device()
	c.outage()
	c.changesBehindTheKernel()
	c.emptyMap()
	c.teardown(closeDevice)
}

type story struct {
	wholeHost
	Stage
	ctx  context.Context //nolint:containedctx // one story, one deadline
	fail func(error)

	mu     sync.Mutex
	events []host.Event
}

const contractName = "contract"

func (c *story) check(holds bool, promise string, args ...any) {
	if !holds {
		c.fail(fmt.Errorf(promise, args...))
	}
}

func (c *story) gives(what string, err error, want volume.Kind) {
	c.check(volume.KindOf(err) == want, "%s gives %q, not %q: %v", what, volume.KindOf(err), want, err)
}

func (c *story) ok(what string, err error) { c.gives(what, err, "") }

func (c *story) until(what string, holds func() bool) {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		c.check(time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// announces runs do, and waits for an event that it must cause.
func (c *story) announces(want host.Event, do func()) {
	c.mu.Lock()
	c.events = nil
	c.mu.Unlock()
	do()
	c.until(fmt.Sprintf("the event %+v comes", want), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.Contains(c.events, want)
	})
}

func (c *story) login(i int) host.Login {
	return host.Login{
		Target: c.Target, Address: c.Portals[i].Address(), Iface: "lund-contract", CHAP: c.CHAP,
		RecoveryTimeout: volume.RideOut(5 * time.Second), Timeout: 8 * time.Second,
	}
}

func (c *story) sessions() []host.Session {
	all, err := c.Sessions(c.Target)
	c.ok("Sessions", err)
	return all
}

func (c *story) session(i int) host.Session {
	all := c.sessions()
	at := slices.IndexFunc(all, func(s host.Session) bool { return s.Portal == c.Portals[i] })
	c.check(at >= 0, "there is no session to %s", c.Portals[i])
	return all[at]
}

func (c *story) disk(i int) *host.Disk {
	d, err := c.Disk(c.session(i), 0)
	c.ok("Disk", err)
	return d
}

func (c *story) mp() *host.Map {
	m, err := c.Map(c.LUN.WWID)
	c.ok("Map", err)
	return m
}

func (c *story) active(i int) bool {
	m := c.mp()
	return m != nil && m.Paths[c.disk(i).Name].Active
}

func (c *story) scan(i int) host.Disk {
	c.ok("Scan", c.Scan(c.ctx, c.session(i), 0, ""))
	c.check(c.disk(i) != nil && c.disk(i).WWID == c.LUN.WWID, "a scan must give the WWID at once: %+v", c.disk(i))
	c.until("udev has seen the disk", func() bool { return c.disk(i).Settled })
	return *c.disk(i)
}

func (c *story) refusals() {
	err := c.Reach(c.ctx, c.Closed.Address(), "")
	c.check(errors.Is(err, host.ErrRefused), "a closed port gives %v", err)
	c.gives("an unknown interface", c.CheckInterface("nope0"), volume.InvalidArgs)
	wrong, unknown := c.login(0), c.login(0)
	wrong.CHAP.Secret += "x"
	unknown.Target += "x"
	c.gives("a wrong secret", c.Login(c.ctx, wrong), volume.AuthenticationFailed)
	c.gives("an unknown target", c.Login(c.ctx, unknown), volume.NoSuchTarget)
	c.check(len(c.sessions()) == 0, "a refused login left a session")
}

func (c *story) logins() {
	c.ok("Reach", c.Reach(c.ctx, c.Portals[0].Address(), ""))
	for _, i := range []int{0, 1, 0} {
		c.ok("Login", c.Login(c.ctx, c.login(i)))
	}
	s := c.session(0)
	c.check(len(c.sessions()) == 2, "a repeated login made a session")
	c.check(s.Up && s.Iface == c.login(0).Iface && s.HostInitiator && s.RecoveryTimeout == c.login(0).RecoveryTimeout, "the session is %+v", s)
	c.gives("a scan of a missing LUN", c.Scan(c.ctx, s, 9, ""), volume.NoSuchLun)
	has, err := c.HasDisks(s)
	c.check(err == nil && !has, "a session must scan nothing by itself: %v", err)
	targets, err := c.Discover(c.ctx, host.Login{Address: c.Portals[0].Address(), Timeout: 8 * time.Second})
	c.ok("Discover", err)
	c.check(slices.ContainsFunc(targets, func(t volume.Target) bool {
		return t.Name == c.Target && slices.Contains(t.Portals, c.Portals[1])
	}), "discovery gave %v", targets)
}

func (c *story) disksAndMap() {
	var d host.Disk
	c.announces(host.Event{Kind: host.DiskChanged, Session: c.session(0).ID}, func() { d = c.scan(0) })
	identity, err := c.Identify(c.ctx, d)
	identity.RoundTrip = 0
	c.check(err == nil && identity == host.Identity{WWID: c.LUN.WWID, Size: c.LUN.Size} && d.Size == c.LUN.Size, "identity %+v of %+v: %v", identity, d, err)
	claimants, err := c.Claimants(c.LUN.WWID)
	c.check(err == nil && slices.Equal(claimants, []host.Claimant{{Disk: d.Name, Instance: d.Instance, Target: c.Target}}), "claimants %v: %v", claimants, err)

	c.check(c.MultipathdRunning(c.ctx) && c.mp() == nil, "multipathd must run, and make no map by itself")
	c.announces(host.Event{Kind: host.MapChanged, WWID: c.LUN.WWID}, func() {
		c.ok("AddPaths", c.AddPaths(c.ctx, c.LUN.WWID, []host.Disk{d}))
	})
	c.until("one path makes a map", func() bool { return c.active(0) })
	c.scan(1)
	c.until("multipathd adds a disk to its WWID's map unasked", func() bool { return c.active(1) })
	c.check(c.disk(1).MapWWID == c.LUN.WWID && c.mp().Size == c.LUN.Size, "disk %+v in map %+v", c.disk(1), c.mp())
}

func (c *story) inventory() {
	disks, others, err := c.DisksOf(c.session(0))
	c.check(err == nil && !others && slices.Equal(disks, []host.Disk{*c.disk(0)}), "the session's disks are %+v, %t: %v", disks, others, err)
	all, err := c.AllMaps()
	c.check(err == nil && len(all) == 1 && all[0].Device == c.mp().Device, "the maps are %+v: %v", all, err)
	c.check(c.DeviceAt("/dev/"+c.disk(0).Name) == c.disk(0).Name && c.DeviceAt("/dev/null") == "", "a path must lead to its device, and only a block device's")
	claimed, err := c.Claimed(c.ctx, c.disk(0).Name)
	c.check(err == nil && claimed, "a map must claim its disks: %v", err)
	chap, err := c.Credentials(c.session(0))
	c.check(err == nil && chap == c.CHAP, "the session's credentials are %+v: %v", chap, err)
}

func (c *story) device() (closeDevice func()) {
	device := c.mp().Device
	c.ok("Link", c.Link(contractName, c.LUN.WWID, host.MultipathMap))
	c.until("the link leads to the map", func() bool { return c.Linked(contractName) == device })
	for _, on := range []bool{true, false} {
		c.ok("SetReadOnly", c.SetReadOnly(device, on))
		c.check(c.mp().ReadOnly == on, "read-only is not %t", on)
	}
	c.SetRideOut(c.LUN.WWID, volume.Forever)
	c.until("the ride-out is in force", func() bool {
		m := c.mp()
		return m.RideOut != nil && m.RideOut.InForce == volume.Forever
	})
	c.filesystem(device)
	c.ok("Flush", c.Flush(c.ctx, device))

	users, err := c.Users(c.ctx, []string{device, c.disk(0).Name})
	c.check(err == nil && len(users) == 0, "an idle map has users %v: %v", users, err)
	closeDevice = c.Open(device)
	users, err = c.Users(c.ctx, []string{c.disk(0).Name})
	c.check(err == nil && len(users) == 1, "a disk in an open map has users %v: %v", users, err)
	c.gives("removing an open map", c.RemoveMap(c.ctx, *c.mp()), volume.Busy)
	c.check(c.mp().Queueing, "a refused removal turned queueing off")
	return closeDevice
}

func (c *story) filesystem(device string) {
	const uuid = "6c756e64-0000-4000-8000-000000000001"
	mount := volume.Mount{Directory: "/mnt/contract"}
	inspect := func() host.Content {
		content, err := c.Inspect(c.ctx, device)
		c.ok("Inspect", err)
		return content
	}
	c.check(inspect().Blank, "a new disk is not blank")
	c.ok("Format", c.Format(c.ctx, device, volume.Ext4, uuid, false))
	c.check(inspect() == host.Content{FS: volume.Ext4, UUID: uuid, Size: c.LUN.Size}, "after a format: %+v", inspect())
	c.gives("an unknown option", c.CheckOptions(volume.Ext4, volume.Mount{Options: []string{"nonsense"}}), volume.InvalidArgs)
	c.ok("CheckMountPoint", c.CheckMountPoint(c.ctx, mount))
	c.announces(host.Event{Kind: host.MountChanged, Directory: mount.Directory}, func() {
		c.ok("Mount", c.Mount(c.ctx, device, volume.Ext4, mount))
	})
	there, err := c.MountsAt(mount.Directory)
	c.check(err == nil && len(there) == 1 && there[0].Device == device && there[0].FS == volume.Ext4 && !there[0].ReadOnly, "mounts %+v: %v", there, err)
	c.ok("Fsck of a mounted filesystem", c.Fsck(c.ctx, device, volume.Ext4))
	reason, err := c.FailureOf(c.ctx, there[0], true)
	c.check(err == nil && reason == "", "a sound filesystem has failed: %s, %v", reason, err)
	c.gives("removing a mounted map", c.RemoveMap(c.ctx, *c.mp()), volume.Busy)
	for range 2 {
		c.ok("UnmountAt", c.UnmountAt(c.ctx, mount.Directory, false))
	}
}

func (c *story) outage() {
	before := c.session(1)
	c.announces(host.Event{Kind: host.SessionChanged, Session: before.ID}, func() { c.Do(Cut) })
	c.until("both sessions are down", func() bool { return !c.session(0).Up && !c.session(1).Up })
	c.gives("a scan on a session that is down", c.Scan(c.ctx, c.session(1), 9, ""), volume.Unreachable)
	c.ok("FailPath", c.FailPath(c.ctx, *c.disk(1)))
	c.until("both paths have failed", func() bool { return !c.active(0) && !c.active(1) })
	c.Do(Heal)
	c.until("iscsid and multipathd bring a path back", func() bool { return c.session(1).Up && c.active(0) })
	c.check(c.session(1).ID == before.ID && !c.active(1), "the session must be the same, and the failed path still out")
	c.check(c.session(1).Connection.Outages > before.Connection.Outages, "the outage does not show in %+v", c.session(1))
	c.until("the disk runs", func() bool { return c.disk(1).State == host.DiskRunning })
	c.ok("ReinstatePath", c.ReinstatePath(c.ctx, *c.disk(1)))
	c.check(c.active(1) && c.mp().Paths[c.disk(1).Name].Failures > 0, "after ReinstatePath: %+v", c.mp())
}

func (c *story) changesBehindTheKernel() {
	c.Do(Grow)
	c.LUN.Size *= 2
	identity, err := c.Identify(c.ctx, *c.disk(0))
	c.check(err == nil && identity.Size == c.LUN.Size && c.disk(0).Size < identity.Size, "after growth: %+v, %+v: %v", identity, c.disk(0), err)
	c.ok("Rescan", c.Rescan(c.ctx, *c.disk(0)))
	c.check(c.ResizeMap(c.ctx, *c.mp(), c.LUN.Size) != nil, "a map was resized with a path behind")
	c.ok("Rescan", c.Rescan(c.ctx, *c.disk(1)))
	c.until("the map grows", func() bool { return c.ResizeMap(c.ctx, *c.mp(), c.LUN.Size) == nil && c.mp().Size == c.LUN.Size })

	hasWWID := func() bool { return c.HasWWID(c.ctx, *c.disk(0), c.LUN.WWID) }
	c.check(hasWWID(), "the disk does not have its own WWID")
	c.Do(Unmap)
	c.check(!hasWWID(), "an unmapped LUN has its WWID")
	_, err = c.Identify(c.ctx, *c.disk(0))
	c.gives("an unmapped LUN", err, volume.NoSuchLun)
	c.Do(Replace)
	c.check(!hasWWID(), "another disk has its WWID")
	identity, err = c.Identify(c.ctx, *c.disk(0))
	c.check(err == nil && identity.WWID != c.LUN.WWID && c.disk(0).WWID == c.LUN.WWID, "after a swap: %+v, %+v: %v", identity, c.disk(0), err)
}

// emptyMap takes all disks from an open map, and brings them back larger.
func (c *story) emptyMap() {
	old := *c.disk(0)
	for i := range c.Portals {
		c.ok("RemoveDisk", c.RemoveDisk(c.ctx, *c.disk(i)))
		c.check(c.disk(i) == nil, "the disk is still there")
	}
	c.until("the open map is empty", func() bool { return len(c.mp().Paths) == 0 })
	c.Do(Restore)
	c.Do(Grow)
	c.LUN.Size *= 2
	d := c.scan(0)
	c.ok("removing a disk that is gone", c.RemoveDisk(c.ctx, old))
	c.check(c.disk(0) != nil && !c.active(0), "a newer disk must stay, and one of another size must not join")
	c.ok("resizing an empty map", c.ResizeMap(c.ctx, *c.mp(), c.LUN.Size))
	c.until("the larger disk joins", func() bool { return c.AddPaths(c.ctx, c.LUN.WWID, []host.Disk{d}) == nil && c.active(0) })
	c.check(c.mp().Size == c.LUN.Size, "the map has %d bytes", c.mp().Size)
}

func (c *story) teardown(closeDevice func()) {
	m := *c.mp()
	c.ok("StopQueueing", c.StopQueueing(c.ctx, m))
	c.check(!c.mp().Queueing, "the map still queues")
	c.ok("FailMap", c.FailMap(c.ctx, m))
	c.check(c.mp().Failed && c.disk(0).MapWWID == "", "after FailMap: %+v, %+v", c.mp(), c.disk(0))
	c.ok("RemoveDisk", c.RemoveDisk(c.ctx, *c.disk(0)))
	closeDevice()
	c.until("the failed map goes at its last close", func() bool { return c.mp() == nil })
	c.ok("removing a map that is gone", c.RemoveMap(c.ctx, m))
	for _, s := range slices.Repeat(c.sessions(), 2) {
		c.ok("Logout", c.Logout(c.ctx, s))
	}
	c.check(len(c.sessions()) == 0, "a session outlived its logout")
	c.ClearRideOut(c.LUN.WWID)
	c.ok("Unlink", c.Unlink(contractName))
}

// wholeHost lets the story call any driver by the name of the method alone.
type wholeHost struct {
	driver.Machine
	driver.Initiator
	driver.Disks
	driver.Maps
	driver.Reservations
	driver.Barriers
	driver.Devices
	driver.Links
	driver.Mounter
	driver.MountPoints
	driver.VolumeUnits
	driver.Inventory
}
