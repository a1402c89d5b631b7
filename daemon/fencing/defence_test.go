package fencing

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
)

const (
	ownKey        = Key(magic<<magicShift | 1)
	challengerKey = 2
)

// heldLUN is a LUN that ownKey holds.
type heldLUN struct {
	driver.Reservations

	mu       sync.Mutex
	status   host.ReservationStatus
	keys     []uint64
	commands map[int]int // by session
	answers  int         // the only session that answers, or 0 for all
	lost     bool
}

// defended runs a story about a LUN whose paths have each read it once.
func defended(t *testing.T, paths int, story func(*testing.T, *heldLUN)) {
	synctest.Test(t, func(t *testing.T) {
		l := &heldLUN{keys: slices.Repeat([]uint64{uint64(ownKey)}, paths), commands: map[int]int{}}
		l.status.Type, l.status.Key = host.RegistrantsOnly, uint64(ownKey)
		defence := new(Defence)
		for i := range paths {
			go func() {
				err := defence.Defend(t.Context(), Path{Host: l, Disk: host.Disk{Session: i + 1}}, ownKey, func([]Key, error) {})
				l.do(func() { l.lost = l.lost || errors.As(err, new(*LostError)) })
			}()
			time.Sleep(700 * time.Millisecond)
		}
		time.Sleep(2 * defenceInterval)
		l.do(func() { clear(l.commands) })
		story(t, l)
	})
}

func (l *heldLUN) do(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *heldLUN) command(ctx context.Context, disk host.Disk, do func()) error {
	isSilent := false
	l.do(func() {
		l.commands[disk.Session]++
		isSilent = l.answers != 0 && l.answers != disk.Session
		if !isSilent {
			do()
		}
	})
	if isSilent {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (l *heldLUN) Keys(ctx context.Context, disk host.Disk) (keys []uint64, _ error) {
	err := l.command(ctx, disk, func() { keys = slices.Clone(l.keys) })
	return keys, err
}

func (l *heldLUN) Reservation(ctx context.Context, disk host.Disk) (status host.ReservationStatus, _ error) {
	err := l.command(ctx, disk, func() { status = l.status })
	return status, err
}

func (l *heldLUN) ReserveOut(ctx context.Context, disk host.Disk, order host.ReserveOut) error {
	return l.command(ctx, disk, func() { l.keys = slices.DeleteFunc(l.keys, func(key uint64) bool { return key == order.Other }) })
}

// repels challenges the holder again and again, at every point of its interval.
func (l *heldLUN) repels(t *testing.T, within time.Duration, generationStep uint32) {
	t.Helper()
	for i := range 20 {
		l.do(func() {
			l.keys = append(l.keys, challengerKey)
			l.status.Generation += generationStep
		})
		time.Sleep(within)
		synctest.Wait()
		if slices.Contains(l.keys, challengerKey) {
			t.Fatalf("challenger %d is still there after %s", i, within)
		}
		time.Sleep(time.Duration(i) * 700 * time.Millisecond)
	}
}

func TestAQuietLUNCostsOneCommandAnIntervalAndThePathsTakeTurns(t *testing.T) {
	defended(t, 4, func(t *testing.T, l *heldLUN) {
		time.Sleep(40 * defenceInterval)
		l.do(func() {
			for session := 1; session <= 4; session++ {
				if l.commands[session] != 10 {
					t.Errorf("the commands by session are %v", l.commands)
				}
			}
		})
	})
}

func TestAChallengerIsRemovedWithinAnInterval(t *testing.T) {
	for _, paths := range []int{1, 2, 3} {
		defended(t, paths, func(t *testing.T, l *heldLUN) { l.repels(t, defenceInterval, 1) })
	}
}

func TestAChallengerIsRemovedOnATargetThatCountsNoGenerations(t *testing.T) {
	defended(t, 2, func(t *testing.T, l *heldLUN) { l.repels(t, 2*defenceInterval, 0) })
}

func TestSilentPathsCostTheDefenceOneInterval(t *testing.T) {
	const paths = 8
	for survivor := 1; survivor <= paths; survivor++ {
		defended(t, paths, func(t *testing.T, l *heldLUN) {
			l.do(func() { l.answers = survivor })
			l.repels(t, 2*defenceInterval, 1)
		})
	}
}

func TestAReleaseThatChangesNoKeyIsSeen(t *testing.T) {
	defended(t, 2, func(t *testing.T, l *heldLUN) {
		l.do(func() { l.status.Reservation = host.Reservation{} })
		time.Sleep(2 * defenceInterval)
		synctest.Wait()
		if !l.lost {
			t.Error("the defence goes on")
		}
	})
}

func TestALateAnswerDoesNotPassForThatOfALaterTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(Defence)
		late, first, second, third := new(defender), new(defender), new(defender), new(defender)
		_, lateTurn := d.takeTurn(late)
		for _, path := range []*defender{first, second, third} {
			d.endTurn(path, lateTurn)
		}
		d.takeTurn(first) // which never answers
		d.endTurn(late, lateTurn)
		time.Sleep(defenceInterval)
		asked, _ := d.takeTurn(third)
		if asked != askEverything {
			t.Errorf("a path that is not next is told to ask %d", asked)
		}
	})
}
