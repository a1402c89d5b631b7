package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

var seeds = flag.Uint64("seeds", 60, "how many interleavings of fencing to try")

// interleave has three hosts fight over one LUN, while commands and writes are held up at random,
// orders time out and arrive late, paths go and hosts crash. It returns the promises that were broken.
func interleave(t *testing.T, seed uint64, quirks hosttest.Quirks) (harm []string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		choices, timing := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
		calm := quirks
		quirks.Pause = func() time.Duration {
			if timing.IntN(25) == 0 {
				return time.Duration(timing.Int64N(int64(8 * time.Second)))
			}
			return time.Duration(timing.Int64N(int64(20 * time.Millisecond)))
		}
		quirks.TimesOut = func() bool { return timing.IntN(12) == 0 }
		stir := (*world).stir
		switch seed % 3 {
		case 1:
			stir = (*world).relay
		case 2:
			// A whole takeover then fits between a check and the order that rests on it.
			quirks.Dawdle = func() time.Duration { return time.Duration(timing.IntN(3)/2) * 2 * time.Second }
			stir = (*world).brawl
		}
		first := hosttest.New()
		hosts := []*world{newWorld(t, first), newWorld(t, first.Neighbour()), newWorld(t, first.Neighbour())}
		first.SetQuirks(quirks)
		defer func() {
			for _, w := range hosts {
				w.end()
			}
			time.Sleep(time.Minute)
		}()
		for range 120 {
			stir(hosts[choices.IntN(len(hosts))], choices)
			for range choices.IntN(12) {
				time.Sleep(time.Duration(choices.Int64N(int64(600 * time.Millisecond))))
				for _, w := range hosts {
					w.StartWrite(disk(0).WWID)
				}
			}
		}

		first.SetQuirks(calm)
		var writers int
		for _, w := range hosts {
			w.setAll(array.Serving)
			if w.frozen() {
				w.thaw()
			}
		}
		time.Sleep(5 * time.Minute)
		for _, w := range hosts {
			if s, _ := w.lund.Volume("v0"); s.State == volume.Attached && s.Health != volume.HealthFenced && !calm.NoBarrier && !calm.NoParking {
				writers++
				w.check(s.PathsUp == 3 && writers == 1, "seed %d: writer %d is %+v", seed, writers, s)
				w.writes()
			}
		}
		for _, w := range hosts {
			w.ok(w.force("v0"))
			harm = append(harm, w.Harm()...)
		}
	})
	return harm
}

// stir does one thing to a host.
func (w *world) stir(r *rand.Rand) {
	portal := []volume.Portal{p1, p2, p3}[r.IntN(3)]
	switch n := r.IntN(20); {
	case n < 5:
		mode := volume.Takeover(r.IntN(3))
		if s, _ := w.lund.Volume("v0"); s.Health == volume.HealthFenced {
			w.meanwhile(func() error { return w.detach("v0") })
		}
		w.meanwhile(func() error { return w.try(exclusive(0, p1, p2, p3), taking(mode)) })
	case n < 7:
		w.meanwhile(func() error { return w.detach("v0") })
	case n < 11:
		if sessions := w.sessions(); len(sessions) > 0 {
			w.AdminLogout(sessions[r.IntN(len(sessions))])
		}
	case n < 13:
		w.SetPortal(portal, array.Silent)
	case n < 14:
		w.setAll(array.Silent)
	case n < 17:
		w.setAll(array.Serving)
	case n < 18:
		w.restart()
	case n < 19:
		w.powerCut()
	default:
		force := r.IntN(2) == 0
		w.meanwhile(func() error { return w.fence(volume.Fence{Force: force}, 0) })
	}
}

// brawl keeps a holder registering paths, and the others taking its LUN.
func (w *world) brawl(r *rand.Rand) {
	switch s, listed := w.lund.Volume("v0"); {
	case !listed:
		w.meanwhile(func() error { return w.try(exclusive(0, p1, p2, p3), taking(volume.Force)) })
	case s.Health == volume.HealthFenced:
		w.meanwhile(func() error { return w.detach("v0") })
	case s.PathsUp > 1:
		sessions := w.sessions()
		w.AdminLogout(sessions[r.IntN(len(sessions))])
	}
}

// relay has holders freeze with writes queued, while others take their LUN and leave it again.
func (w *world) relay(r *rand.Rand) {
	switch s, listed := w.lund.Volume("v0"); {
	case w.frozen():
		if r.IntN(3) == 0 {
			w.thaw()
		}
	case !listed && r.IntN(3) == 0:
		w.meanwhile(func() error { return w.try(exclusive(0, p1, p2, p3), taking(volume.Force)) })
	case s.State != volume.Attached:
	case s.Health == volume.HealthFenced || r.IntN(2) == 0:
		w.meanwhile(func() error { return w.detach("v0") })
	default:
		w.kill()
		w.setAll(array.Silent)
	}
}

func (w *world) frozen() (dead bool) {
	w.locked(func() { dead = *w.dead })
	return dead
}

// thaw lets the kernel send what it has queued before lund can stop it.
func (w *world) thaw() {
	w.setAll(array.Serving)
	time.Sleep(10 * time.Second)
	w.start()
}

func TestNoInterleavingLetsAnEvictedHostWrite(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if harm := interleave(t, seed, hosttest.Quirks{}); len(harm) > 0 {
				t.Fatalf("lund %s", strings.Join(harm, "; "))
			}
		})
	}
}

func TestInterleavingsFindAProtocolThatLacksAPart(t *testing.T) {
	for part, quirks := range map[string]hosttest.Quirks{"the write barrier": {NoBarrier: true}, "the parked key": {NoParking: true}} {
		t.Run(part, func(t *testing.T) {
			for seed := range uint64(1000) {
				if slices.ContainsFunc(interleave(t, seed, quirks), func(harm string) bool { return strings.HasPrefix(harm, "let a write") }) {
					t.Logf("seed %d lands a stray write", seed)
					return
				}
			}
			t.Fatalf("no run misses %s", part)
		})
	}
}
