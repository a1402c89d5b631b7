package engine

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// sightings is what the steps that run for long have seen of the reservation.
type sightings struct {
	wake func()

	mu         sync.Mutex
	keys       []fencing.Key
	failures   map[routeKey]string // of each defender's last pass; "" if it worked
	challenged string              // the holder whose window is being waited out
}

func (s *sightings) edit(change func() (changed bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change() {
		s.wake()
	}
}

func (s *sightings) set(route routeKey, keys []fencing.Key, err error) {
	s.edit(func() bool {
		failure := ""
		if err != nil {
			failure, keys = err.Error(), s.keys
		}
		old, known := s.failures[route]
		changed := !known || old != failure || !slices.Equal(keys, s.keys)
		s.failures[route], s.keys = failure, keys
		return changed
	})
}

func (s *sightings) drop(route routeKey) {
	s.edit(func() bool {
		if delete(s.failures, route); len(s.failures) == 0 {
			s.keys = nil
		}
		return false
	})
}

func (s *sightings) setChallenged(holder string) {
	s.edit(func() bool { s.challenged = holder; return true })
}

// sighting is a copy for one look.
type sighting struct {
	keys       []fencing.Key
	undefended string // why, if every defender's last pass failed
	challenged string
}

func (s *sightings) now() sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := sighting{keys: s.keys, challenged: s.challenged}
	for _, failure := range s.failures {
		if failure == "" {
			now.undefended = ""
			break
		}
		now.undefended = max(now.undefended, failure) // the same one each time
	}
	return now
}

// describeReservation adds the holder and the keys to a status.
func (a *assessment) describeReservation(status *volume.Status, tag fencing.HostTag) {
	switch {
	case a.fenced():
		status.Holder = a.rec.LUN.Fenced
	case a.held() && a.goingUp():
		self := fencing.Self{Tag: tag, Keys: a.rec.LUN.OwnKeys}
		status.Holder = fencing.Holder{Type: host.RegistrantsOnly, Key: uint64(a.rec.Presence.Key)}.Describe(self)
		for _, key := range a.sighting.keys {
			status.Keys = append(status.Keys, key.String())
		}
	default:
		status.Holder = a.sighting.challenged
	}
}

// stuck says why the gate is shut with no end in sight, or dead, or "".
func (a *assessment) stuck() string {
	if a.gate != nil && a.gate.Failed {
		return "I/O fails: its gate has been made to fail; detach it and attach it again"
	}
	for i, p := range a.paths {
		if err := a.diagnoses[i].err; p.Registering && err != nil {
			return fmt.Sprintf("I/O is paused until %s answers, since it failed while it was being admitted: %v", p, err)
		}
	}
	return ""
}

// fenceProblems lists what puts a working exclusive volume at risk.
func (a *assessment) fenceProblems() (problems []string) {
	if why := a.sighting.undefended; why != "" {
		problems = append(problems, "another host could take the LUN over, since lund cannot defend it: "+why)
	}
	if all, _ := a.strangers(); len(all) > 0 {
		problems = append(problems, "kept out of use, since it has no key and is on a session that is not this volume's: "+strings.Join(all, ", "))
	}
	return problems
}

// awaitedReservation says what an exclusive volume that has a path is waiting for.
func (s *situation) awaitedReservation() string {
	if s.sighting.challenged != "" {
		return fmt.Sprintf("%s to defend the LUN, for up to %s", s.sighting.challenged, fencing.Window)
	}
	return "the reservation"
}
