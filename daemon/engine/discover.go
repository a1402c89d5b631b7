package engine

import (
	"context"
	"net/netip"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Discover lists the targets that a portal offers.
func (e *Engine) Discover(ctx context.Context, d volume.Discovery) ([]volume.Target, error) {
	if err := d.Check(); err != nil {
		return nil, err
	}
	if d.Interface != "" {
		if err := e.host.CheckInterface(d.Interface); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	targets, err := e.discover(ctx, d)
	if err != nil {
		return nil, volume.Errorf(volume.KindOf(err), "cannot discover targets at %s: %w", d.Portal, err)
	}
	return targets, nil
}

func (e *Engine) discover(ctx context.Context, d volume.Discovery) ([]volume.Target, error) {
	settings := e.settings.Load()
	address, err := e.addressOf(ctx, settings.Replace(d.Portal), d.Interface, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	if err := e.host.Reach(ctx, address, d.Interface); err != nil {
		return nil, err
	}
	return e.host.Discover(ctx, host.Login{
		Address: address, Interface: d.Interface, Initiator: d.InitiatorName, CHAP: d.CHAP, Timeout: settings.LoginTimeout,
	})
}

// discover asks all of a volume's portals at once, and adds what the first to answer lists.
// It never takes a portal away: arrays leave out the ports that are down.
func (w *worker) discover(rec records.Record) action {
	type answer struct {
		portal  volume.Portal
		targets []volume.Target
		err     error
	}
	spec := rec.Spec
	return func(ctx context.Context) (func(), error) {
		asked := len(spec.Portals) * len(interfacesOf(spec))
		answers := make(chan answer, asked)
		for _, portal := range spec.Portals {
			for _, iface := range interfacesOf(spec) {
				w.e.running.Go(func() {
					d := volume.Discovery{Portal: portal, Interface: iface, InitiatorName: spec.InitiatorName, CHAP: spec.DiscoveryCHAP}
					targets, err := w.e.discover(ctx, d)
					answers <- answer{portal, targets, err}
				})
			}
		}
		var worst error
		for range asked {
			a := <-answers
			if a.err == nil {
				return func() { w.addDiscovered(spec, a.targets) }, nil
			}
			if worst == nil || moreTelling(a.err, worst) {
				worst = volume.Errorf(volume.KindOf(a.err), "discovery at %s: %w", a.portal, a.err)
			}
		}
		return nil, worst
	}
}

func (w *worker) addDiscovered(asked volume.Spec, targets []volume.Target) {
	if !slices.Equal(asked.Portals, w.rec.Spec.Portals) {
		return // an update has overtaken the question
	}
	portals := slices.Clone(w.rec.LUN.Discovered)
	for _, target := range targets {
		if volume.SameTarget(target.Name, asked.Target) {
			portals = append(portals, target.Portals...)
		}
	}
	portals = volume.Unique(portals)
	if portals = portals[:min(len(portals), volume.MaxPaths)]; !slices.Equal(portals, w.rec.LUN.Discovered) {
		if err := w.save(func(r *records.Record) { r.LUN.Discovered = portals }); err != nil {
			w.log.Error("cannot keep the discovered portals", "error", err)
			return
		}
	}
	w.discovered = true
}
