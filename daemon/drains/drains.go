// Package drains keeps the list of the portals and network devices that are out of use for planned work.
// The LUN layer of each volume acts on that list.
package drains

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/volume"
)

// Volumes is the engine.
type Volumes interface {
	Volumes() []volume.Status
	SetDrains(drains volume.Drains)
}

// Network is what the keeper asks of the host.
type Network struct {
	// Routes returns the networks that the host reaches through a device, among them any of the addresses.
	Routes func(device string, addresses []netip.Addr) ([]netip.Prefix, error)
	// Resolve returns the addresses of a host name.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
}

// Keeper may be used from any goroutine.
type Keeper struct {
	file    file
	volumes Volumes
	network Network

	turn   blocking.Locks[struct{}] // held from the check of a change until it is in force
	drains atomic.Pointer[volume.Drains]
}

// Open puts the drains that are stored in a directory in force. If it cannot read them, it returns
// the error and a keeper with none: a path that is in use by mistake does less harm than one that is not.
func Open(dir string, volumes Volumes, network Network) (*Keeper, error) {
	k := &Keeper{file: fileIn(dir), volumes: volumes, network: network}
	stored, err := k.file.load()
	k.apply(stored)
	return k, err
}

func (k *Keeper) apply(drains volume.Drains) {
	k.drains.Store(&drains)
	k.volumes.SetDrains(drains)
}

// List returns the drains in the order in which they were made.
func (k *Keeper) List() volume.Drains { return slices.Clone(*k.drains.Load()) }

// PreviewDrain says what Drain would change, or why it would refuse.
func (k *Keeper) PreviewDrain(ctx context.Context, d volume.Drain) ([]string, error) {
	if slices.ContainsFunc(k.List(), d.SameAs) {
		return nil, nil
	}
	drains, err := k.with(ctx, d)
	if err != nil {
		return nil, cannot("drain", d, err)
	}
	return []string{"drain " + d.String() + k.countPaths(drains[len(drains)-1])}, nil
}

// PreviewUndrain says what Undrain would change.
func (k *Keeper) PreviewUndrain(d volume.Drain) (changes []string) {
	for _, old := range k.List() {
		if old.SameAs(d) {
			changes = append(changes, "undrain "+d.String()+k.countPaths(old))
		}
	}
	return changes
}

// Drain returns once none of the paths carries I/O. It changes nothing if a volume would be left without a path.
func (k *Keeper) Drain(ctx context.Context, d volume.Drain, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := k.change(ctx, func() (volume.Drains, error) { return k.with(ctx, d) })
	if err != nil {
		return cannot("drain", d, err)
	}
	own := slices.DeleteFunc(k.List(), func(other volume.Drain) bool { return !other.SameAs(d) })
	isInUse := func(p volume.PathStatus) bool { return own.Cover(p) && p.State != volume.PathDrained }
	if !blocking.Until(ctx, timeout, func() bool { return k.find(isInUse) == "" }) {
		return volume.Errorf(volume.Timeout, "the drain of %s is saved, but a path is not out of use yet: %s", d, k.find(isInUse))
	}
	return nil
}

// Undrain returns once the paths work again. A drain that does not exist is success.
func (k *Keeper) Undrain(ctx context.Context, d volume.Drain, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var before volume.Drains
	err := k.change(ctx, func() (volume.Drains, error) {
		before = k.List()
		return slices.DeleteFunc(k.List(), d.SameAs), nil
	})
	if err != nil {
		return cannot("undrain", d, err)
	}
	after := k.List()
	in := func(states ...volume.PathState) func(volume.PathStatus) bool {
		return func(p volume.PathStatus) bool {
			return before.Cover(p) && !after.Cover(p) && slices.Contains(states, p.State)
		}
	}
	blocking.Until(ctx, timeout, func() bool { return k.find(in(volume.PathDrained, volume.PathConnecting)) == "" })
	missing := k.find(in(volume.PathDrained, volume.PathConnecting, volume.PathDown))
	if missing != "" {
		return volume.Errorf(volume.Unreachable, "the drain of %s has ended, but a path is not back, and lund keeps trying: %s", d, missing)
	}
	return nil
}

func (k *Keeper) change(ctx context.Context, next func() (volume.Drains, error)) error {
	endTurn, err := k.turn.Lock(ctx, struct{}{})
	if err != nil {
		return err
	}
	defer endTurn()
	drains, err := next()
	if err != nil || len(drains) == len(k.List()) {
		return err
	}
	err = k.file.save(drains)
	if err == nil {
		k.apply(drains)
	}
	return err
}

// with returns the list with one more drain at its end, unless it has that already.
func (k *Keeper) with(ctx context.Context, d volume.Drain) (volume.Drains, error) {
	drains, statuses := k.List(), k.inService()
	if slices.ContainsFunc(drains, d.SameAs) {
		return drains, nil
	}
	var err error
	switch {
	case d.Interface != "":
		d.Networks, err = k.network.Routes(d.Interface, addressesOf(statuses))
	case !d.Portal.Address().IsValid(): // other volumes may know this portal by its address
		d.Addresses, err = k.network.Resolve(ctx, d.Portal.Host)
	}
	if err != nil {
		return nil, err
	}
	drains = append(drains, d)
	var stranded []string
	for _, status := range statuses {
		hasOther := slices.ContainsFunc(status.Paths, func(p volume.PathStatus) bool { return p.State.CarriesIO() && !drains.Cover(p) })
		if slices.ContainsFunc(status.Paths, d.Covers) && !hasOther {
			stranded = append(stranded, volume.Quote(status.Name))
		}
	}
	if len(stranded) > 0 {
		return nil, volume.Errorf(volume.TooFewPaths, "that would leave no working path for %s; nothing was changed", someOf(stranded))
	}
	return drains, nil
}

// inService lists the volumes whose paths matter.
func (k *Keeper) inService() []volume.Status {
	return slices.DeleteFunc(k.volumes.Volumes(), func(s volume.Status) bool {
		return s.State == volume.Detaching || s.Health == volume.HealthFenced
	})
}

// find describes the first path that matches, or returns "".
func (k *Keeper) find(match func(volume.PathStatus) bool) string {
	for _, status := range k.inService() {
		i := slices.IndexFunc(status.Paths, match)
		if i >= 0 {
			p := status.Paths[i]
			return fmt.Sprintf("%s of %s is %s; see lunctl status", p.Portal, volume.Quote(status.Name), p.State)
		}
	}
	return ""
}

func (k *Keeper) countPaths(d volume.Drain) string {
	count := 0
	for _, status := range k.inService() {
		for _, p := range status.Paths {
			if d.Covers(p) {
				count++
			}
		}
	}
	return fmt.Sprintf(" (paths: %d)", count)
}

func addressesOf(statuses []volume.Status) (addresses []netip.Addr) {
	for _, status := range statuses {
		for _, p := range status.Paths {
			current, _ := netip.ParseAddrPort(p.CurrentPortal)
			addresses = append(addresses, p.Address.Addr(), current.Addr())
		}
	}
	return slices.DeleteFunc(volume.Unique(addresses), func(address netip.Addr) bool { return !address.IsValid() })
}

func someOf(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

func cannot(verb string, d volume.Drain, err error) error {
	return fmt.Errorf("cannot %s %s: %w", verb, d, err)
}
