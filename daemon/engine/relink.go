package engine

import "github.com/lund-storage/lund/daemon/host"

// A map that nobody has open may go while its volume stays: multipathd removes one that loses its last path,
// or whose paths differ in size. Until udev hears of that, the old link leads to any new map that has the same
// number. Then udev takes the link away for a while, so no caller may be told to use it.

// linkedMap is the last map that the volume's link led to, directly or through a gate.
type linkedMap struct {
	serial uint64
	entry  host.UdevEntry
	missed bool // its going is among the removals
}

func (w *worker) observeLink(s *situation) {
	h, last := w.e.host, &w.linkedMap
	if last.serial != 0 && s.goingUp() {
		switch {
		case s.mp == nil && !last.missed:
			w.e.removals.note(w.e.life, lunKeyOf(s.rec.Spec), removal{w.wwid, last.entry, s.now})
		case s.mp != nil && s.mp.Serial != last.serial && !w.udevHasCaughtUp(*s.mp):
			last.missed = false
			return
		}
		last.missed = s.mp == nil
	}
	dev, exists := s.device()
	isNew := exists && s.mp != nil && s.mp.Serial != last.serial
	// lund may never have seen the earlier map.
	if isNew && s.goingUp() && h.UdevLags(dev.name) {
		return
	}
	if s.linked = h.Linked(w.name); isNew && s.linked == dev.name {
		*last = linkedMap{serial: s.mp.Serial, entry: h.UdevEntry(s.mp.Device)}
	}
}

// udevHasCaughtUp serves where UdevLags cannot tell. It relies on udev handling the events of one device number in order.
func (w *worker) udevHasCaughtUp(mp host.Map) bool {
	old, entry := w.linkedMap.entry, w.e.host.UdevEntry(mp.Device)
	return entry != old && entry != host.UdevEntry{} || w.e.host.AwaitRemoval(w.e.life, w.wwid, old, 0)
}
