package failover

import (
	"sync"
	"time"

	coordination "k8s.io/api/coordination/v1"
)

const (
	// staleAfter is a kubelet's 10 s between renewals, and half as much again. A false alarm costs one challenge.
	staleAfter = 15 * time.Second
	// steadyAfter gives a node that has returned time to clean up before it gets pods again.
	steadyAfter = 30 * time.Second
)

// leases notes when each node's lease changed, by this host's clock alone.
type leases struct {
	mu     sync.Mutex
	byNode map[string]sighting
}

type sighting struct {
	renewal time.Time // as the node wrote it; compared with itself only
	at      time.Time // when that was first seen
	since   time.Time // when the present run of renewals began; zero until one is seen
}

func (l *leases) see(lease *coordination.Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := sighting{at: time.Now()}
	if lease.Spec.RenewTime != nil {
		now.renewal = lease.Spec.RenewTime.Time
	}
	old, known := l.byNode[lease.Name]
	switch {
	case !known:
	case old.renewal.Equal(now.renewal):
		return
	case old.stale() || old.since.IsZero():
		now.since = now.at
	default:
		now.since = old.since
	}
	l.byNode[lease.Name] = now
}

func (l *leases) forget(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byNode, node)
}

func (s sighting) stale() bool { return time.Since(s.at) >= staleAfter }

func (l *leases) stale() (nodes []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for node, s := range l.byNode {
		if s.stale() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// steady reports whether a node has been seen to renew, without a gap, for long enough.
func (l *leases) steady(node string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.byNode[node]
	return !s.since.IsZero() && !s.stale() && s.at.Sub(s.since) >= steadyAfter
}
