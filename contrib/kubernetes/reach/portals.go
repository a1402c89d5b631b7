package reach

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/nodes"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

const (
	// probeInterval is long because some arrays log each connection as a failed login.
	probeInterval = 20 * time.Second
	probeTimeout  = 3 * time.Second
)

// state is what is known of a portal. Of several paths to one portal, the highest state counts.
type state int

const (
	unknown   state = iota
	undecided       // its paths are drained or connecting
	down
	up
)

var stateOfPath = map[client.PathState]state{
	client.PathDown: down, client.PathUp: up, client.PathStandby: up, client.PathFlapping: up, client.PathDraining: up,
}

// probe is the last test connection to a portal.
type probe struct {
	state state
	at    time.Time
}

// examine makes this node's report.
func (r *Reporter) examine(ctx context.Context, view nodes.View, theirs []outage) *report {
	settings := volume.Settings{Replacements: r.Replacements()}
	states := portalsIn(view, settings)
	var toProbe []volume.Portal
	for portal, s := range states {
		isAt := func(o outage) bool { return o.Portal == portal.String() }
		if slices.ContainsFunc(theirs, func(o outage) bool { return isAt(o) && !slices.Contains(r.theirs, o) }) {
			delete(r.probes, portal)
		}
		// A path takes some seconds to notice a silent portal, so it cannot refute an outage by itself.
		if s == unknown || (s == up && slices.ContainsFunc(theirs, isAt)) {
			toProbe = append(toProbe, portal)
		}
	}
	r.theirs = theirs
	r.probe(ctx, toProbe, settings)

	next := new(report)
	for portal, s := range states {
		probed := r.probes[portal].state
		if cmp.Or(s, probed) == down {
			next.Down = append(next.Down, r.outageAt(portal))
		}
		for _, o := range theirs {
			if probed == up && o.Portal == portal.String() {
				next.Refuted = append(next.Refuted, o)
			}
		}
	}
	next.Down, next.Refuted = inOrder(next.Down), inOrder(next.Refuted)
	return next
}

func inOrder(outages []outage) []outage {
	slices.SortFunc(outages, func(a, b outage) int { return cmp.Or(cmp.Compare(a.Portal, b.Portal), cmp.Compare(a.Since, b.Since)) })
	return slices.Compact(outages)
}

func (r *Reporter) outageAt(portal volume.Portal) outage {
	for _, o := range r.own.Down {
		if o.Portal == portal.String() {
			return o
		}
	}
	return outage{portal.String(), time.Now().Unix()}
}

// portalsIn returns the portals of the cluster's volumes, with what this node's paths say of them.
func portalsIn(view nodes.View, settings volume.Settings) map[volume.Portal]state {
	byPaths := map[string]state{}
	for _, v := range view.Volumes {
		if v.State != client.StateAttached || v.Health == client.HealthFenced {
			continue
		}
		for _, path := range v.Paths {
			byPaths[path.Portal] = max(byPaths[path.Portal], stateOfPath[path.State], undecided)
		}
	}
	states := map[volume.Portal]state{}
	for _, persistent := range view.PersistentVolumes {
		v, _ := pv.Source{Attributes: persistent.Spec.CSI.VolumeAttributes}.Parse() // which fails for lack of the Secret
		portals, _ := volume.ParsePortals(v.Portals)
		for _, portal := range portals {
			s := byPaths[settings.Replace(portal).String()]
			// A probe could take another interface than the volume would.
			if s != unknown || len(v.Interfaces) == 0 {
				states[portal] = s
			}
		}
	}
	return states
}

// probe connects to those of the portals whose last probe is old, and forgets all others.
func (r *Reporter) probe(ctx context.Context, portals []volume.Portal, settings volume.Settings) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	results := make([]probe, len(portals))
	var probing sync.WaitGroup
	for i, portal := range portals {
		results[i] = r.probes[portal]
		if time.Since(results[i].at) < probeInterval {
			continue
		}
		probing.Go(func() {
			results[i] = probe{up, time.Now()}
			if r.Connect(ctx, settings.Replace(portal)) != nil {
				results[i].state = down
			}
		})
	}
	probing.Wait()
	r.probes = map[volume.Portal]probe{}
	for i, portal := range portals {
		r.probes[portal] = results[i]
	}
}
