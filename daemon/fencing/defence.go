package fencing

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// defenceInterval leaves room in a Window for several rounds that fail.
const defenceInterval = 2 * time.Second

// Defence is the paths that defend one LUN. While nothing changes they take turns, with one command in each
// interval. If an interval passes with no answer, they all ask, so a path that hangs costs one round.
// The zero value is ready for use.
type Defence struct {
	mu       sync.Mutex
	waiting  []*defender // those whose last round found no challenger, the next first
	turns    int
	lastTurn time.Time
	answered bool // the last turn has had its answer
}

// defender is one path of a Defence.
type defender struct {
	path Path
	key  Key

	// The LUN as this path has last read it whole.
	keys       []Key // sorted
	generation uint32
}

// question is what a defender asks in a round.
type question int

const (
	askNothing question = iota
	askEverything
	// These two alternate. Each shows a challenger and a takeover. Only the first would show a reservation
	// that was released, and only the second works on a target that does not count generations.
	askReservation
	askKeys
)

// Defend removes challengers' keys until ctx ends or it returns a LostError. It calls report,
// which must not block, with the keys whenever it has read the LUN whole, or with what went wrong.
func (d *Defence) Defend(ctx context.Context, p Path, key Key, report func([]Key, error)) error {
	self := &defender{path: p, key: key}
	defer d.leave(self)
	for {
		err := d.round(ctx, self, report)
		if err == nil {
			err = blocking.SleepToBeat(ctx, d.untilNextTurn())
		}
		if err != nil {
			return err
		}
	}
}

// round returns only an error that ends the defence.
func (d *Defence) round(ctx context.Context, self *defender, report func([]Key, error)) error {
	asked, turn := d.takeTurn(self)
	if asked == askNothing {
		return nil
	}
	isUnchanged, err := self.isUnchanged(ctx, asked)
	if !isUnchanged && err == nil {
		err = self.removeChallengers(ctx)
	}
	_, isLost := errors.AsType[*LostError](err)
	if isLost || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if !isUnchanged {
		report(self.keys, err)
	}
	if err == nil && !self.sawChallenger() {
		d.endTurn(self, turn)
	}
	return nil
}

// untilNextTurn is the whole seconds to the next multiple of the interval after the last turn, so that all paths wake together.
func (d *Defence) untilNextTurn() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return defenceInterval - time.Since(d.lastTurn).Truncate(time.Second)%defenceInterval
}

// takeTurn also returns the number of the turn that is under way.
func (d *Defence) takeTurn(self *defender) (_ question, turn int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	position := slices.Index(d.waiting, self)
	isDue := time.Since(d.lastTurn) > defenceInterval-time.Second/2 // nearer to the due beat than to the one before
	switch {
	case position < 0:
		return askEverything, d.turns
	case !isDue, d.answered && position > 0:
		return askNothing, d.turns
	}
	d.waiting = slices.Delete(d.waiting, position, position+1)
	if !d.answered {
		return askEverything, d.turns
	}
	d.lastTurn, d.answered = blocking.LastBeat(time.Now()), false
	d.turns++
	if d.turns%2 == 0 {
		return askReservation, d.turns
	}
	return askKeys, d.turns
}

// endTurn takes no answer to an earlier turn for the present one's, or slow paths could keep a sound one waiting.
func (d *Defence) endTurn(self *defender, turn int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = append(d.waiting, self)
	d.answered = d.answered || turn == d.turns
}

func (d *Defence) leave(self *defender) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = volume.Without(d.waiting, self)
}

func (f *defender) sawChallenger() bool {
	return slices.ContainsFunc(f.keys, func(key Key) bool { return key != f.key })
}

func (f *defender) isUnchanged(ctx context.Context, asked question) (bool, error) {
	switch asked {
	case askKeys:
		keys, err := f.path.sortedKeys(ctx)
		return err == nil && slices.Equal(keys, f.keys), err
	case askReservation:
		holder, generation, err := f.path.readReservation(ctx)
		return err == nil && holder.LundKey() == f.key && generation == f.generation, err
	default:
		return false, nil
	}
}

// removeChallengers reads the keys between two readings of the reservation. The first gives a generation
// that is no newer than the list. The second shows that no key on the list is a holder's.
func (f *defender) removeChallengers(ctx context.Context) error {
	_, generation, err := f.path.readReservation(ctx)
	if err != nil {
		return err
	}
	keys, err := f.path.sortedKeys(ctx)
	if err == nil {
		err = f.path.Holds(ctx, f.key)
	}
	if err != nil {
		return err
	}
	f.keys, f.generation = keys, generation
	for _, other := range volume.Unique(keys) {
		// Not with abort: LIO tags all commands with the holder's key, and a challenger has none to abort.
		if other != f.key {
			err = cmp.Or(err, f.path.try(ctx, host.Preempt, f.key, other))
		}
	}
	return err
}
