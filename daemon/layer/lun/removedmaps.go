package lun

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/volume"
)

// udev can be far behind the kernel. multipathd would take the late removal of a map for that of
// the next map of the same name, and turn its queueing off. So no new map is made of a LUN until
// udev has heard that its last one is gone.

const (
	// removalPoll is short so that a call that times out can say what it was waiting for. The step is repeated.
	removalPoll = 3 * time.Second
	// unseenMapTimeout bounds the wait for a map whose udev entry lund never saw, which only an idle udev would end.
	// It is longer than the three minutes that udev gives an event.
	unseenMapTimeout = 5 * time.Minute
)

var errUdevBehind = volume.Errorf(volume.Timeout, "udev is behind, and has yet to hear that this disk's last map is gone")

// removedMaps are those whose removal udev may not have heard of. They go by the LUN's address,
// since the WWID is not known until a scan has let multipathd see the disk.
type removedMaps struct {
	mu        sync.Mutex
	byAddress map[claims.Key]removedMap
}

type removedMap struct {
	wwid  string
	entry host.UdevEntry // zero if udev had not reached the map
	at    time.Time
}

// mapWatch follows a volume's map. One that nobody has open may go while its volume stays:
// multipathd removes a map that loses its last path, or whose paths differ in size.
type mapWatch struct {
	present  bool
	instance uint64
	entry    host.UdevEntry
}

func (l *Layer) watchMap(in layer.Input, mp *host.Map) {
	w := &l.mapWatch
	if mp == nil && w.present && in.Intent.Goal == layer.Up {
		l.shared.noteRemoval(l.env.Ctx, in.Record.Spec, removedMap{l.memory.WWID, w.entry, in.Now})
	}
	w.present = mp != nil
	if mp == nil {
		return
	}
	if mp.Instance != w.instance {
		w.instance, w.entry = mp.Instance, host.UdevEntry{}
	}
	// While udev lags, its entry for the device number is still an earlier map's.
	if w.entry == (host.UdevEntry{}) && !l.host.Links.UdevLags(mp.Device) {
		w.entry = l.host.Links.UdevEntry(mp.Device)
	}
}

// noteRemoval also forgets the removals that udev has heard of, since their LUNs may never come back.
func (s *Shared) noteRemoval(ctx context.Context, spec volume.Spec, gone removedMap) {
	r := &s.removedMaps
	r.mu.Lock()
	earlier := maps.Clone(r.byAddress)
	if r.byAddress == nil {
		r.byAddress = map[claims.Key]removedMap{}
	}
	r.byAddress[claims.Address(spec.Target, spec.LUN)] = gone
	r.mu.Unlock()
	for address, old := range earlier {
		_ = s.checkRemoval(ctx, address, old, 0) // one that is still unheard of stays
	}
}

// awaitRemoval comes before any step that could lead to a new map.
func (s *Shared) awaitRemoval(ctx context.Context, spec volume.Spec) error {
	r, address := &s.removedMaps, claims.Address(spec.Target, spec.LUN)
	r.mu.Lock()
	gone, found := r.byAddress[address]
	r.mu.Unlock()
	if !found {
		return nil
	}
	return s.checkRemoval(ctx, address, gone, removalPoll)
}

func (s *Shared) checkRemoval(ctx context.Context, address claims.Key, gone removedMap, limit time.Duration) error {
	// A forced detach leaves a map to its last close. Until then there can be no new one.
	mp, err := s.Host.Maps.Map(gone.wwid)
	if err != nil || (mp != nil && mp.Failed) {
		return err
	}
	hasExpired := gone.entry == host.UdevEntry{} && time.Since(gone.at) > unseenMapTimeout
	if mp == nil && !hasExpired && !s.Host.Links.AwaitRemoval(ctx, gone.wwid, gone.entry, limit) {
		return errUdevBehind
	}
	r := &s.removedMaps
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byAddress[address] == gone {
		delete(r.byAddress, address)
	}
	return nil
}
