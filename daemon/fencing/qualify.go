package fencing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// reconnectLimit allows for iscsid's own pause before it logs in again.
const reconnectLimit = 30 * time.Second

// SecondInitiatorName is the name under which a host plays its rival, on a target that tells hosts apart by name alone.
func SecondInitiatorName(tag HostTag) string { return "iqn.2026-01.org.lund:qualify-" + tag.String() }

// Report is what Qualify has found.
type Report struct {
	Findings []volume.Finding
	// NeedsSecondInitiator is set if checks were skipped that a path under SecondInitiatorName would allow.
	NeedsSecondInitiator bool
}

// Qualify plays two hosts on two paths to a LUN that nobody uses, and reports whether
// the array does all that the protocol needs. It leaves the LUN as it found it.
func Qualify(ctx context.Context, paths []Path) (Report, error) {
	t := newTrial(paths)
	findings, err := t.run(ctx)
	return Report{findings, t.sharedRegistration}, err
}

func newTrial(paths []Path) *trial {
	t := &trial{first: NewKey(paths[0].Self.Tag, 0)}
	t.second = NewKey(paths[0].Self.Tag, t.first)
	for _, p := range paths {
		if p.SecondInitiator {
			t.rivals = append(t.rivals, p)
		} else {
			t.paths = append(t.paths, p)
		}
	}
	if len(t.rivals) == 0 {
		t.rivals = t.paths[1:]
	}
	return t
}

func (t *trial) run(ctx context.Context) ([]volume.Finding, error) {
	if err := t.paths[0].checkSupport(ctx); volume.KindOf(err) == volume.Unsupported {
		return []volume.Finding{{Check: "support", Verdict: volume.CheckFailed, Detail: err.Error()}}, nil
	} else if err != nil {
		return nil, err
	}
	if err := t.unclaimed(ctx); err != nil {
		return nil, err
	}
	findings := []volume.Finding{{Check: "support", Verdict: volume.CheckPassed, Detail: "the target has the commands and the reservation type"}}
	reserved := true
	for _, check := range []struct {
		name, promise string
		paths         int
		run           func(context.Context) error
	}{
		{"reserve", "a path can reserve the LUN and write", 1, t.reserve},
		{"persistence", "the target says that it keeps this through a loss of power", 1, t.persistence},
		{"portals", "every portal shows the same reservation", 2, t.portals},
		{"exclusion", "a path that is not registered cannot write", 2, t.exclusion},
		{"reconnect", "a registration outlasts its connection", 1, t.reconnect},
		{"takeover", "a path that is evicted cannot write, and its successor can", 2, t.takeover},
		{"parking", "the holder can change its key and keep the LUN", 1, t.parking},
	} {
		f := volume.Finding{Check: check.name, Verdict: volume.CheckPassed, Detail: check.promise}
		if !reserved {
			f.Verdict, f.Detail = volume.CheckSkipped, "it needs a reservation"
		} else if len(t.paths) < check.paths {
			f.Verdict, f.Detail = volume.CheckSkipped, "it needs two paths that work"
		} else if err := check.run(ctx); errors.Is(err, errUntestable) {
			f.Verdict, f.Detail = volume.CheckSkipped, err.Error()
		} else if err != nil {
			f.Verdict, f.Detail = volume.CheckFailed, err.Error()
			reserved = check.name != "reserve"
		}
		findings = append(findings, f)
	}
	expired := ctx.Err()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reconnectLimit)
	defer cancel()
	f := volume.Finding{Check: "release", Verdict: volume.CheckPassed, Detail: "the LUN is free again, with no keys"}
	if err := t.release(ctx); err != nil {
		f.Verdict, f.Detail = volume.CheckFailed, err.Error()
	}
	return append(findings, f), expired
}

var (
	errUntestable        = errors.New("it cannot be tested from this host")
	errWroteUnregistered = errors.New("the target took a write from a path that has no registration")
)

type trial struct {
	paths         []Path // under the host's own initiator name; the first plays the holder
	rivals        []Path // they play the other host
	first, second Key
	takenOver     bool
	// sharedRegistration is set if the holder's key lets the host's other sessions write too.
	sharedRegistration bool
}

func (t *trial) unclaimed(ctx context.Context) error {
	p := t.paths[0]
	keys, err := p.keys(ctx)
	if err != nil || len(keys) == 0 {
		return err
	}
	holder, err := p.Holder(ctx)
	return cmp.Or(err, volume.Errorf(volume.Reserved, "the LUN has keys %v, and is held by %s; a scratch LUN has none", keys, holder.Describe(p.Self)))
}

func (t *trial) reserve(ctx context.Context) error {
	p := t.paths[0]
	if err := p.register(ctx, t.first); err != nil {
		return err
	}
	if err := p.order(ctx, host.Reserve, t.first, 0); err != nil {
		return err
	}
	return cmp.Or(p.Holds(ctx, t.first), p.writes(ctx, true))
}

// writes returns an error unless the path can write exactly if it should.
func (p Path) writes(ctx context.Context, should bool) error {
	err := p.Host.Rewrite(ctx, p.Disk)
	switch {
	case err == nil && !should:
		return errWroteUnregistered
	case err != nil && (should || !errors.Is(err, host.ErrConflict)):
		return fmt.Errorf("cannot write: %w", err)
	}
	return nil
}

func (t *trial) persistence(ctx context.Context) error {
	can, err := t.paths[0].Host.Capabilities(ctx, t.paths[0].Disk)
	if err == nil && !can.Persists {
		return errors.New("the target was asked to keep the reservation through a loss of power, and says that it will not")
	}
	return err
}

func (t *trial) portals(ctx context.Context) error {
	for _, p := range t.paths[1:] {
		err := p.Holds(ctx, t.first)
		if lost, ok := errors.AsType[*LostError](err); ok {
			return fmt.Errorf("on disk %s the holder is %s", p.Disk.Name, lost.Holder.Describe(p.Self))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) exclusion(ctx context.Context) error {
	for _, p := range t.rivals {
		err := p.writes(ctx, false)
		if errors.Is(err, errWroteUnregistered) && !p.SecondInitiator {
			t.sharedRegistration = true
			return t.errNoSecondInitiator()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Within a portal group, LIO lets every session of an initiator write once one of them is registered. Two hosts never meet that.
func (t *trial) errNoSecondInitiator() error {
	return fmt.Errorf("%w: a session that was not registered could write, so the target either does not fence or does not tell one initiator's sessions apart; "+
		"give the initiator name %s access to this LUN too, and repeat",
		errUntestable, SecondInitiatorName(t.paths[0].Self.Tag))
}

func (t *trial) reconnect(ctx context.Context) error {
	p := t.paths[0]
	if err := p.Host.Disconnect(p.Disk.Session); err != nil {
		return fmt.Errorf("%w: %w", errUntestable, err)
	}
	ctx, cancel := context.WithTimeout(ctx, reconnectLimit)
	defer cancel()
	for {
		err := VerifyRegistration(ctx, p, t.first)
		if volume.KindOf(err) != volume.Unreachable || blocking.Sleep(ctx, pollInterval) != nil {
			return err
		}
	}
}

func (t *trial) takeover(ctx context.Context) error {
	if t.sharedRegistration {
		return t.errNoSecondInitiator()
	}
	old, p := t.paths[0], t.rivals[0]
	if err := p.register(ctx, t.second); err != nil {
		return err
	}
	claim := Claim{Key: t.second, Holder: Holder{Type: host.RegistrantsOnly, Key: uint64(t.first)}, path: p}
	if err := claim.Seize(ctx); err != nil {
		return err
	}
	t.takenOver = true
	return cmp.Or(old.writes(ctx, false), p.writes(ctx, true))
}

func (t *trial) parking(ctx context.Context) error {
	p, key := t.paths[0], t.first
	if t.takenOver {
		p, key = t.rivals[0], t.second
	}
	return cmp.Or(Park(ctx, p, key), p.Holds(ctx, key.Parked()))
}

func (t *trial) release(ctx context.Context) (err error) {
	for _, p := range slices.Concat(t.paths[:1], t.rivals[:min(1, len(t.rivals))]) {
		for _, key := range []Key{t.first, t.first.Parked(), t.second, t.second.Parked()} {
			err = cmp.Or(err, p.try(ctx, host.Register, key, 0))
		}
	}
	keys, failed := t.paths[0].keys(ctx)
	if failed == nil && len(keys) > 0 {
		return fmt.Errorf("keys %v are left on the LUN; lunctl fence and then release remove them", keys)
	}
	return cmp.Or(failed, err)
}
