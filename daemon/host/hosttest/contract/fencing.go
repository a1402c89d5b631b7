package contract

import (
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// reservations has the two paths play two hosts, and leaves the LUN free.
func (c *story) reservations() {
	const first, second = 0xa, 0xb
	a, b := *c.disk(0), *c.disk(1)
	order := func(d host.Disk, verb host.ServiceAction, key, other uint64) error {
		return c.ReserveOut(c.ctx, d, host.ReserveOut{Action: verb, Key: key, Other: other})
	}
	conflicts := func(what string, err error) { c.check(errors.Is(err, host.ErrConflict), "%s gives %v", what, err) }
	is := func(holder uint64, want ...uint64) {
		keys, err := c.Keys(c.ctx, b)
		slices.Sort(keys)
		c.check(err == nil && slices.Equal(keys, want), "keys %v, want %v: %v", keys, want, err)
		got, err := c.Reservation(c.ctx, a)
		c.check(err == nil && got.Key == holder && (got.Type == host.RegistrantsOnly) == (holder != 0), "reservation %+v, want %d: %v", got, holder, err)
	}
	is(0)
	conflicts("aborting with no key", order(a, host.PreemptAndAbort, first, first))
	c.ok("Register", order(a, host.Register, 0, first))
	conflicts("registering twice", order(a, host.Register, 0, second))
	c.ok("Reserve", order(a, host.Reserve, first, 0))
	can, err := c.Capabilities(c.ctx, a)
	c.check(err == nil && can == host.Capabilities{RegistrantsOnly: true, CanPersist: true, Persists: true}, "capabilities %+v: %v", can, err)
	c.ok("the holder's write", c.Rewrite(c.ctx, a))
	conflicts("a write with no key", c.Rewrite(c.ctx, b))
	conflicts("verifying a registration with no key", order(b, host.Register, first, first))

	c.ok("Register", order(b, host.Register, 0, second))
	c.ok("a write by anyone who has registered", c.Rewrite(c.ctx, b))
	is(first, first, second)
	c.ok("Preempt", order(a, host.Preempt, first, second))
	conflicts("preempting a key that has gone", order(a, host.Preempt, first, second))
	is(first, first)
	c.ok("Register", order(b, host.Register, 0, second))
	c.ok("PreemptAndAbort", order(b, host.PreemptAndAbort, second, first))
	is(second, second)
	conflicts("an evicted path's write", c.Rewrite(c.ctx, a))
	c.ok("changing the holder's key", order(b, host.Register, second, first))
	is(first, first)
	c.ok("unregistering", order(b, host.Register, first, 0))
	is(0)
}

// barrier leaves the map as it found it.
func (c *story) barrier() {
	wwid := c.LUN.WWID
	look := func() *host.Barrier {
		barrier, err := c.Barrier(wwid)
		c.ok("Barrier", err)
		return barrier
	}
	c.check(look() == nil && !c.MapHidden(wwid), "there is a write barrier or a hidden map already")
	c.ok("SuspendBarrier with none", c.SuspendBarrier(c.ctx, wwid))
	c.ok("HideMap", c.HideMap(contractName, wwid))
	c.check(c.MapHidden(wwid), "the map is not hidden")
	c.ok("UnhideMap by name", c.UnhideMap(contractName, ""))
	c.check(!c.MapHidden(wwid), "the map is still hidden")

	c.announces(host.Event{Kind: host.MapChanged, WWID: wwid}, func() { c.ok("ResumeBarrier", c.ResumeBarrier(c.ctx, *c.mp())) })
	device := look().Device
	c.check(*look() == host.Barrier{Device: device, Size: c.LUN.Size}, "write barrier %+v", look())
	c.ok("Link", c.Link(contractName, wwid, host.WriteBarrier))
	c.until("the link leads to the write barrier", func() bool { return c.Linked(contractName) == device })
	users, err := c.Users(c.ctx, []string{c.disk(0).Name})
	c.check(err == nil && len(users) == 0, "a disk under an idle write barrier has users %v: %v", users, err)
	c.ok("SuspendBarrier", c.SuspendBarrier(c.ctx, wwid))
	c.check(look().Suspended, "not suspended")
	c.ok("ResumeBarrier", c.ResumeBarrier(c.ctx, *c.mp()))
	c.check(!look().Suspended, "still suspended")

	closeDevice := c.Open(device)
	users, err = c.Users(c.ctx, []string{c.disk(0).Name})
	c.check(err == nil && len(users) == 1, "a disk under an open write barrier has users %v: %v", users, err)
	c.gives("removing an open write barrier", c.RemoveBarrier(c.ctx, wwid, false), volume.Busy)
	c.ok("SuspendBarrier", c.SuspendBarrier(c.ctx, wwid))
	c.ok("FailBarrier", c.FailBarrier(c.ctx, wwid))
	c.check(look().Failed && !look().Suspended && c.ResumeBarrier(c.ctx, *c.mp()) != nil, "a failed write barrier is %+v", look())
	c.ok("RemoveBarrier", c.RemoveBarrier(c.ctx, wwid, true))
	closeDevice()
	c.until("the write barrier goes at its last close", func() bool { return look() == nil })
}
