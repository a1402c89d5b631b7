package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// clearer is the name under which a removal claims its disks. No volume can have a blank one.
const clearer = " "

// RemoveLeaks removes the named leaks, and with them what could not stay: a session's disks, and
// a map that loses its last path. It lists what it has removed, which leaves out any that was gone.
// If any is in use, none is removed.
func (e *Engine) RemoveLeaks(ctx context.Context, ids []string, timeout time.Duration) (removed []string, _ error) {
	if len(ids) == 0 {
		return nil, volume.Errorf(volume.InvalidArgs, "no leak is named")
	}
	named := map[string]bool{}
	for _, id := range ids {
		if err := volume.CheckLeakID(id); err != nil {
			return nil, err
		}
		named[id] = true
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case e.clearing <- struct{}{}:
		defer func() { <-e.clearing }()
	case <-ctx.Done():
		return nil, volume.Errorf(volume.Busy, "another removal of leaks has not finished")
	}
	suspects, err := e.suspects(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list leaks: %w", err)
	}
	doomed := doom(suspects, named)
	var keys []diskKey
	for _, s := range slices.Backward(doomed) { // so that the error names what was asked for
		if err := checkRemovable(s, suspects, named); err != nil {
			return nil, naming("remove", s.ID, fmt.Errorf("%w; nothing was removed", err))
		}
		if s.stack != nil {
			keys = append(keys, s.stack.keys()...)
		}
	}
	// An attach that has come since the look is found here, and one that comes later is refused.
	if err := e.registry.claim(clearer, keys); err != nil {
		return nil, err
	}
	defer func() { _ = e.registry.claim(clearer, nil) }() // giving up claims cannot fail
	for _, s := range doomed {
		if err := e.removeLeak(ctx, s); err != nil {
			return nil, naming("remove", s.ID, err)
		}
		e.log.Info("removed a leak", "id", s.ID, "target", s.Target, "portal", s.Portal)
		removed = append(removed, s.ID)
	}
	return removed, nil
}

// doom lists the named suspects and those that go with them, in order.
func doom(suspects []suspect, named map[string]bool) []suspect {
	sessions := map[int]bool{}
	for _, s := range suspects {
		if s.Kind() == volume.LeakedSession && named[s.ID] {
			sessions[s.session.ID] = true
		}
	}
	stays := func(d sessionDisk) bool { return !named[volume.LeakedDisk.ID(d.Name)] && !sessions[d.session.ID] }
	return slices.DeleteFunc(slices.Clone(suspects), func(s suspect) bool {
		switch {
		case named[s.ID]:
			return false
		case s.disk != nil:
			return stays(*s.disk)
		case s.stack != nil:
			return len(s.stack.disks) == 0 || slices.ContainsFunc(s.stack.disks, stays)
		}
		return true
	})
}

func checkRemovable(s suspect, all []suspect, named map[string]bool) error {
	if s.kept != nil || s.node == nil {
		return s.kept
	}
	// Without its record, iscsid could not take the session up again after a restart.
	for _, other := range all {
		if other.Kind() == volume.LeakedSession && !named[other.ID] && describes(*s.node, *other.session) {
			return volume.Errorf(volume.Busy, "%s rests on it, so name that too", other.ID)
		}
	}
	return nil
}

func (e *Engine) removeLeak(ctx context.Context, s suspect) error {
	switch s.Kind() {
	case volume.LeakedMap:
		// The kernel refuses if it has been opened since the look.
		return e.host.RemoveMap(ctx, *s.stack.mp)
	case volume.LeakedDisk:
		// The kernel would not refuse this, so look again.
		now, err := e.host.Disk(s.disk.session, s.disk.LUN)
		if err != nil || now == nil || now.Instance != s.disk.Instance {
			return err
		}
		if err := e.checkIdle(ctx, &stack{disks: []sessionDisk{{*now, s.disk.session}}}); err != nil {
			return err
		}
		return e.host.RemoveDisk(ctx, *now)
	case volume.LeakedSession:
		if err := e.owners.dismiss(ctx, *s.session); err != nil {
			return err
		}
		left, err := e.host.Sessions(s.Target)
		if slices.ContainsFunc(left, func(other host.Session) bool { return other.ID == s.session.ID }) {
			return volume.Errorf(volume.Busy, "it has just come into use")
		}
		return err
	default:
		return e.host.RemoveNodeRecord(*s.node)
	}
}
