package engine

import "github.com/lund-storage/lund/daemon/host"

// A map that nobody has open may go while its volume stays: multipathd removes one that loses its last path,
// or whose paths differ in size. Until udev hears of that, the old link leads to any new map that has the same
// number. Then udev takes the link away for a while, so no caller may be told to use it.

// linkedMap is the last map that the volume's link led to, directly or through a gate.
type linkedMap struct {
	serial uint64
	entry  host.UdevEntry
	// newest is the entry of the last map seen, linked or not. It is zero if udev had not reached that map.
	newest  host.UdevEntry
	present bool // there was a map at the last look
}

func (w *worker) observeLink(s *situation) {
	h, last := w.e.host, &w.linkedMap
	if s.mp == nil && last.present && s.goingUp() {
		w.e.removals.note(w.e.life, lunKeyOf(s.rec.Spec), removal{w.wwid, last.newest, s.now})
	}
	last.present = s.mp != nil
	isNew := last.present && s.mp.Instance != last.serial
	if isNew {
		last.newest = w.ownEntry(*s.mp)
	}
	dev, exists := s.device()
	linking := isNew && exists && s.goingUp()
	if linking && (h.UdevLags(dev.name) || last.serial != 0 && !w.udevHasCaughtUp()) {
		return
	}
	if s.linked = h.Linked(w.name); linking && s.linked == dev.name {
		last.serial, last.entry = s.mp.Instance, h.UdevEntry(s.mp.Device)
		last.newest = last.entry
	}
}

// ownEntry is zero while udev's entry for a new map's number is still an earlier map's.
// Before Linux 5.15, it can tell so only of an entry that this process has seen linked.
func (w *worker) ownEntry(mp host.Map) host.UdevEntry {
	if w.e.host.UdevLags(mp.Device) {
		return host.UdevEntry{}
	}
	if entry := w.e.host.UdevEntry(mp.Device); entry != w.linkedMap.entry {
		return entry
	}
	return host.UdevEntry{}
}

// udevHasCaughtUp serves where UdevLags cannot tell. It relies on udev handling the events of one device number in order.
func (w *worker) udevHasCaughtUp() bool {
	return w.linkedMap.newest != host.UdevEntry{} || w.e.host.AwaitRemoval(w.e.life, w.wwid, w.linkedMap.entry, 0)
}
