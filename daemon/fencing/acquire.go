package fencing

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// Window is how long a holder has to remove a challenger's key. All hosts must agree on it.
	Window = 15 * time.Second

	pollInterval = 500 * time.Millisecond
	// A longer silence may be the array's, which would have kept the holder from defending too.
	longestGap = 3 * time.Second
	// After this long with no answer, another path has better chances.
	giveUpAfter = 10 * time.Second
	// Only a crowd of challengers could keep the key list from coming clean in so many rounds.
	maxRounds = 16
	// Chance does not pick a rival's key so many times in a row. A target that still lists the
	// key twice lists each registration more than once.
	maxDuplicates = 4
)

// Terms say which of lund's holders a claim may replace. A parked one always may be, and one that
// this host's record lists, from before a reboot or a crash, is challenged.
type Terms struct {
	Takeover volume.Takeover
	Expected *HostTag // if set, a holder that is not parked must bear it
	// Returning accepts only a holder of this host's. Nobody has asked for the LUN since the
	// host went down, so any other sign means that it has been given away.
	Returning bool
	// Vacant accepts no holder but a parked one, or one that this host's record lists.
	Vacant bool
	// Parked claims the LUN for nobody.
	Parked bool
	// Challenging, if set, is told when the wait for a holder begins.
	Challenging func(Holder)
	// SaveKeys, if set, must make this host's keys durable. It is called before a new one is
	// registered, so that the host knows its own reservation after a crash at any point.
	SaveKeys KeySaver
}

// Claim is an attempt on a LUN. One that fails or is dropped is not undone: its key may have
// won after all, and unregistering would then free the LUN for a host that was evicted. At worst
// the key looks like a dead holder.
type Claim struct {
	Key    Key
	Holder Holder // as it was found

	path  Path
	terms Terms
}

// Acquire makes a new key the LUN's holder and its only key.
func Acquire(ctx context.Context, p Path, terms Terms) (*Claim, error) {
	claim, err := Challenge(ctx, p, terms)
	if err == nil {
		err = claim.Seize(ctx)
	}
	// A holder that has left of its own accord meanwhile is no reason to fail.
	if changed, ok := errors.AsType[*changedError](err); ok && changed.vacant() {
		claim, err = Challenge(ctx, claim.path, terms)
		if err == nil {
			err = claim.Seize(ctx)
		}
	}
	return claim, err
}

// changedError says that the LUN has changed hands during a claim.
type changedError struct {
	Holder
	self Self
}

func (e *changedError) Error() string { return "the LUN has just passed to " + e.Describe(e.self) }

func (e *changedError) vacant() bool { return !e.Exists() || e.LundKey().IsParked() }

func (p Path) changed(holder Holder) error {
	return volume.Errorf(volume.Reserved, "%w", &changedError{holder, p.Self})
}

// Challenge registers a new key, and waits for the holder to remove it. It evicts nobody.
func Challenge(ctx context.Context, p Path, terms Terms) (*Claim, error) {
	c := &Claim{path: p, terms: terms}
	err := p.checkSupport(ctx)
	if err != nil {
		return nil, err
	}
	c.Holder, err = p.Holder(ctx)
	if err != nil {
		return nil, err
	}
	err = terms.Check(c.Holder, p.Self)
	if err != nil {
		return nil, err
	}
	holder := c.Holder.LundKey()
	if holder.IsParked() && terms.Returning && p.Self.mayHaveLeft(holder) {
		// Once the record lists a key, it must list this one too, or a second try would be fenced.
		c.path.Self = p.Self.with(holder, holder)
	}
	if err := c.registerNew(ctx); err != nil {
		return nil, err
	}
	if !c.Evicts() || terms.Takeover == volume.Force {
		return c, nil
	}
	if terms.Challenging != nil {
		terms.Challenging(c.Holder)
	}
	return c, c.outlast(ctx)
}

// registerNew gives the path a new key that no other registration has. Hosts that share a host id
// can pick the same key, and each would then take the other's reservation for its own.
func (c *Claim) registerNew(ctx context.Context) error {
	before := c.path.Self
	for range maxDuplicates {
		c.Key = c.pickKey()
		// This drops the key of the last round, which is a rival's too.
		c.path.Self = before.with(c.Key, c.Holder.LundKey())
		if c.terms.SaveKeys != nil {
			if err := c.terms.SaveKeys(ctx, c.path.Self.Keys); err != nil {
				return err
			}
		}
		if err := c.path.register(ctx, c.Key); err != nil {
			return err
		}
		keys, err := c.path.keys(ctx)
		if err != nil {
			return err
		}
		registrations := slices.DeleteFunc(keys, func(k Key) bool { return k != c.Key })
		if len(registrations) <= 1 {
			break
		}
	}
	return nil
}

// pickKey avoids this host's earlier keys, since a command that names one may still be under way.
func (c *Claim) pickKey() Key {
	for {
		key := NewKey(c.path.Self.Tag, c.Holder.LundKey())
		if c.terms.Parked {
			key = key.Parked()
		}
		if !c.path.Self.Owns(key) {
			return key
		}
	}
}

// Check refuses a holder that the terms do not let this host evict.
func (t Terms) Check(holder Holder, self Self) error {
	key, who := holder.LundKey(), holder.Describe(self)
	needsTakeover := t.Takeover == volume.Never && !self.Owns(key)
	switch {
	case t.Returning && !self.Owns(key) && !self.mayHaveLeft(key):
		return &LostError{holder}
	case !holder.Exists() || key.IsParked():
	case key == 0:
		return volume.Errorf(volume.Reserved, "the LUN is reserved by %s; lund takes only its own reservations", who)
	case t.Vacant && !self.Owns(key):
		return volume.Errorf(volume.Reserved, "the LUN is held by %s; detach it there or, if that holder is dead, fence it first", who)
	case t.Expected != nil && !key.Bears(*t.Expected):
		return volume.Errorf(volume.Reserved, "the LUN is held by %s, not by the expected host %s", who, *t.Expected)
	case needsTakeover && key.Bears(self.Tag):
		return volume.Errorf(volume.Reserved, "the LUN is held by %s; the key fits this host's id, but the volume's record does not list it; "+
			"if another host has the LUN, detach it there; if that host is dead, or this host left the key, attach with takeover if-dead", who)
	case needsTakeover:
		return volume.Errorf(volume.Reserved, "the LUN is held by %s; detach it there; if that host is dead, fence it or attach with takeover if-dead", who)
	}
	return nil
}

// checkSupport refuses a target that cannot keep the promise, and changes nothing on it.
func (p Path) checkSupport(ctx context.Context) error {
	unsupported := func(why string) error {
		return volume.Errorf(volume.Unsupported, "the target cannot fence: %s", why)
	}
	can, err := p.Host.Capabilities(ctx, p.Disk)
	switch {
	case volume.KindOf(err) == volume.Unsupported:
		return unsupported("it has no SCSI-3 persistent reservations, or does not report what they can do")
	case err != nil:
		return err
	case !can.RegistrantsOnly:
		return unsupported("it has no reservation of type Write Exclusive, Registrants Only")
	case !can.CanPersist:
		return unsupported("it does not keep reservations through a restart (no APTPL), so it could let an evicted host write again")
	}
	// No path has this key, so the answer is a conflict wherever the command is known.
	unknown := randomKey()
	err = p.try(ctx, host.PreemptAndAbort, unknown, unknown)
	if volume.KindOf(err) == volume.Unsupported {
		return unsupported("it cannot abort an evicted host's writes (no PREEMPT AND ABORT)")
	}
	return err
}

// outlast returns once the key has been seen to survive a whole window. It never registers
// again, since the key's survival is the evidence.
func (c *Claim) outlast(ctx context.Context) error {
	p := c.path
	since, last := time.Now(), time.Now()
	for answered := last; ; {
		asked := time.Now()
		keys, err := p.keys(ctx)
		now := time.Now()
		switch {
		case err != nil && (ctx.Err() != nil || now.Sub(answered) > giveUpAfter):
			return err
		case err != nil:
			last = time.Time{}
		case !slices.Contains(keys, c.Key) || !slices.Contains(keys, Key(c.Holder.Key)):
			return c.explainLoss(ctx)
		case now.Sub(last) > longestGap:
			since, last, answered = now, now, now
		case asked.Sub(since) >= Window:
			return nil
		default:
			last, answered = now, now
		}
		if err := blocking.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// explainLoss reads the reservation to tell why a key has gone from the LUN.
func (c *Claim) explainLoss(ctx context.Context) error {
	holder, err := c.path.Holder(ctx)
	switch {
	case err != nil:
		return err
	case holder.LundKey() == c.Key:
		// The holder was this very path, from before a reboot, and registering has replaced its key.
		return nil
	case holder != c.Holder:
		return c.path.changed(holder)
	}
	return volume.Errorf(volume.Reserved, "the LUN is held by %s, %w; detach it there", c.Holder.Describe(c.path.Self), errDefended)
}

var errDefended = errors.New("which is alive and defends it")

// Seize evicts the holder and every other key, with their commands. Once it has returned, no
// write of theirs reaches the LUN.
func (c *Claim) Seize(ctx context.Context) error {
	for range maxRounds {
		err := c.seize(ctx)
		if !errors.Is(err, errDefended) || c.terms.Takeover != volume.Force || !c.Evicts() {
			return err
		}
		// The holder's defence came between the registering and the eviction. Its other paths may be about to remove that key again.
		if err := c.registerNew(ctx); err != nil {
			return err
		}
	}
	return volume.Errorf(volume.Failed, "%s keeps removing this host's key before it can be evicted", c.Holder.Describe(c.path.Self))
}

func (c *Claim) seize(ctx context.Context) error {
	p := c.path
	var err error
	if c.Holder.Exists() {
		err = p.order(ctx, host.PreemptAndAbort, c.Key, Key(c.Holder.Key))
	} else {
		// LIO may answer with an error of any kind if a rival has removed the key.
		err = p.order(ctx, host.Reserve, c.Key, 0)
	}
	// A conflict decides nothing: the reading of the reservation does.
	conflicted := errors.Is(err, host.ErrConflict)
	if conflicted {
		err = nil
	}
	for range maxRounds {
		keys, failed := p.keys(ctx)
		if failed == nil {
			failed = p.Holds(ctx, c.Key)
		}
		if lost, ok := errors.AsType[*LostError](failed); ok && lost.Holder != c.Holder {
			return p.changed(lost.Holder)
		} else if ok && err == nil {
			return c.explainLoss(ctx)
		} else if failed != nil || err != nil {
			return cmp.Or(err, failed)
		}
		others := slices.DeleteFunc(volume.Unique(keys), func(k Key) bool { return k == c.Key })
		if len(others) == 0 && conflicted {
			return c.confirmRegistration(ctx)
		}
		if len(others) == 0 {
			return nil
		}
		for _, other := range others {
			err = cmp.Or(err, p.try(ctx, host.PreemptAndAbort, c.Key, other))
		}
	}
	return volume.Errorf(volume.Failed, "other keys keep being registered on the LUN")
}

// confirmRegistration is for a key that holds the LUN although the claim's own command was refused.
// Either this path was the holder before a reboot, or its registration was removed and a host with
// the same host id has won with the same key.
func (c *Claim) confirmRegistration(ctx context.Context) error {
	err := c.path.order(ctx, host.Register, c.Key, c.Key)
	if errors.Is(err, host.ErrConflict) {
		return volume.Errorf(volume.Reserved, "the LUN has just passed to another host")
	}
	return err
}

// KeySaver makes this host's keys durable.
type KeySaver func(context.Context, []Key) error

// Release frees a parked LUN for other software. It takes the LUN first, so that it can free no
// reservation but its own. saveKeys may be nil.
func Release(ctx context.Context, p Path, saveKeys KeySaver) error {
	if holder, err := p.Holder(ctx); err != nil || !holder.Exists() {
		return err
	}
	claim, err := Acquire(ctx, p, Terms{Vacant: true, Parked: true, SaveKeys: saveKeys})
	if err != nil {
		return err
	}
	if err := p.try(ctx, host.Register, claim.Key, 0); err != nil {
		return err
	}
	holder, err := p.Holder(ctx)
	if err == nil && holder.Exists() {
		return p.changed(holder)
	}
	return err
}

// Evicts reports whether the LUN had a holder that had not parked it.
func (c *Claim) Evicts() bool { return c.Holder.Exists() && !c.Holder.LundKey().IsParked() }
