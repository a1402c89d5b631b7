package stack

import (
	"context"
	"sync"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
)

// Events wakes just the stacks that an event concerns.
type Events struct {
	life  context.Context //nolint:containedctx // a screening outlives its event
	start func(func())

	mu sync.Mutex
	// network is apart from the rest because it is searched by prefix, not looked up.
	exact, network subscribers
	screensDue     map[int]bool // by session; present while a goroutine screens it
}

type subscribers map[layer.Topic]map[*Waker]bool

// NewEvents returns a dispatcher with no subscribers. start starts a goroutine.
func NewEvents(life context.Context, start func(func())) *Events {
	return &Events{life: life, start: start, exact: subscribers{}, network: subscribers{}, screensDue: map[int]bool{}}
}

// subscribe moves a waker from one list of topics to another.
func (e *Events) subscribe(w *Waker, from, to []layer.Topic) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, topic := range from {
		index := e.indexOf(topic)
		delete(index[topic], w)
		if len(index[topic]) == 0 {
			delete(index, topic)
		}
	}
	for _, topic := range to {
		index := e.indexOf(topic)
		if index[topic] == nil {
			index[topic] = map[*Waker]bool{}
		}
		index[topic][w] = true
	}
}

func (e *Events) indexOf(topic layer.Topic) subscribers {
	if topic.Kind == host.NetworkChanged {
		return e.network
	}
	return e.exact
}

// Dispatch hands an event on. It does not block.
func (e *Events) Dispatch(event host.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	session := layer.Topic{Kind: host.SessionChanged, Session: event.Session}
	disk := layer.Topic{Kind: host.DiskChanged, Session: event.Session, LUN: event.LUN}
	switch event.Kind {
	case host.SessionChanged:
		wake(e.exact[session], layer.Look)
	case host.LUNsChanged:
		e.screenSoon(event.Session)
	case host.DiskChanged:
		wake(e.exact[disk], layer.Look)
	case host.LUNChanged:
		wake(e.exact[disk], layer.Recheck)
	case host.MapChanged:
		wake(e.exact[layer.Topic{Kind: host.MapChanged, WWID: event.WWID}], layer.Look)
	case host.MountChanged:
		wake(e.exact[layer.Topic{Kind: host.MountChanged, Directory: event.Directory}], layer.Look)
	case host.NetworkChanged:
		e.dispatchNetwork(event)
	case host.Lost:
		e.exact.wakeAll(layer.Recheck | layer.Retry)
		e.network.wakeAll(layer.Recheck | layer.Retry)
	}
}

func (e *Events) dispatchNetwork(event host.Event) {
	for topic, wakers := range e.network {
		mayConcern := !event.Network.IsValid() || !topic.Address.IsValid() || event.Network.Contains(topic.Address)
		if mayConcern {
			wake(wakers, layer.Reconnect)
		}
	}
}

func (s subscribers) wakeAll(reason layer.Reason) {
	for _, wakers := range s {
		wake(wakers, reason)
	}
}

func wake(wakers map[*Waker]bool, reason layer.Reason) {
	for w := range wakers {
		w.Wake(reason)
	}
}
