package engine

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/host"
)

// urge is why a worker is woken. Urges that arrive together are merged.
type urge uint32

const (
	look       urge = 1 << iota // read the host again
	reidentify                  // also ask the target about each disk
	reconnect                   // also end the back-off of portals that could not be reached
	retry                       // also end every back-off but that of refused credentials
	repair                      // also end that one, and discover again
	noticed                     // reidentify and retry, or less if the volume is calm: see confirm
)

// topic is something that events are about.
type topic struct {
	kind      host.EventKind // SessionChanged, DiskChanged, MapChanged, MountChanged or NetworkChanged
	session   int
	lun       uint64
	wwid      string
	directory string
	address   netip.Addr // not valid for a host name with none
}

// dispatcher wakes just the volumes that an event concerns.
type dispatcher struct {
	mu sync.Mutex
	// network is apart from the rest because it is searched by prefix, not looked up.
	exact, network map[topic]map[*worker]bool
}

// subscribe moves w from one list of topics to another.
func (d *dispatcher) subscribe(w *worker, from, to []topic) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range from {
		index := d.indexOf(t)
		if delete(index[t], w); len(index[t]) == 0 {
			delete(index, t)
		}
	}
	for _, t := range to {
		index := d.indexOf(t)
		if index[t] == nil {
			index[t] = map[*worker]bool{}
		}
		index[t][w] = true
	}
}

func (d *dispatcher) indexOf(t topic) map[topic]map[*worker]bool {
	if t.kind == host.NetworkChanged {
		return d.network
	}
	return d.exact
}

func (d *dispatcher) dispatch(event host.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wake := func(workers map[*worker]bool, u urge) {
		for w := range workers {
			w.nudge(u)
		}
	}
	session := topic{kind: host.SessionChanged, session: event.Session}
	disk := topic{kind: host.DiskChanged, session: event.Session, lun: event.LUN}
	switch event.Kind {
	case host.SessionChanged:
		wake(d.exact[session], look)
	case host.LUNsChanged:
		for w := range d.exact[session] {
			w.notify(event.Session)
		}
	case host.DiskChanged:
		wake(d.exact[disk], look)
	case host.LUNChanged:
		wake(d.exact[disk], reidentify)
	case host.MapChanged:
		wake(d.exact[topic{kind: host.MapChanged, wwid: event.WWID}], look)
	case host.MountChanged:
		wake(d.exact[topic{kind: host.MountChanged, directory: event.Directory}], look)
	case host.NetworkChanged:
		for t, workers := range d.network {
			if !event.Network.IsValid() || !t.address.IsValid() || event.Network.Contains(t.address) {
				wake(workers, reconnect)
			}
		}
	case host.Lost: // the engine wakes everyone
	}
}

// topics lists what could change the situation.
func (s *situation) topics() []topic {
	var topics []topic
	if s.wwid != "" {
		topics = append(topics, topic{kind: host.MapChanged, wwid: s.wwid})
	}
	for _, p := range s.places {
		topics = append(topics, topic{kind: host.MountChanged, directory: p.Directory})
	}
	for _, p := range s.paths {
		if p.session == nil {
			topics = append(topics, topic{kind: host.NetworkChanged, address: p.Address.Addr().WithZone("")})
			continue
		}
		topics = append(topics,
			topic{kind: host.SessionChanged, session: p.session.ID},
			topic{kind: host.DiskChanged, session: p.session.ID, lun: p.LUN})
	}
	return topics
}

// follow subscribes the worker to these topics alone.
func (w *worker) follow(topics []topic) {
	if slices.Equal(topics, w.topics) {
		return
	}
	w.e.events.subscribe(w, w.topics, topics)
	w.topics = topics
	// An event may have come between the look and the subscription.
	w.nudge(look)
}
