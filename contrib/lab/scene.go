package lab

import (
	"errors"
	"time"
)

// T is the part of testing.T that the lab needs, so that a command can use the lab too.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Scene is one test's use of the lab. Its verbs, and those of all that it returns, fail the test
// if they cannot be done, so they belong on the test's goroutine. Whatever they did is undone when the test ends.
type Scene struct {
	// Host is the main guest.
	Host *Host

	t      T
	lab    *Lab
	second *Host // nil unless this scene uses it
	fresh  bool  // the second host ends with the scene
	spent  bool  // both guests do

	// What the end of the scene undoes, by stage, each last first.
	faults, activity, settings, array undo
}

// Begin starts a scene. Scenes cannot overlap.
func (l *Lab) Begin(t T) *Scene {
	t.Helper()
	if err := l.ready(); err != nil {
		t.Fatalf("cannot start the lab: %v", err)
	}
	if l.soiled {
		t.Logf("replacing the guests, which an earlier scene left unfit")
		l.discardGuests()
		main, err := l.newGuest(mainHost, l.deb)
		if err != nil {
			t.Fatalf("%v", err)
		}
		l.main = main
	}
	l.soiled = true
	s := &Scene{t: t, lab: l}
	s.Host = s.join(l.main)
	t.Cleanup(s.end)
	return s
}

// SecondHost returns a host that does not hold the array, and so can lose power or be frozen.
// It is booted when a scene first asks for it.
func (s *Scene) SecondHost() *SecondHost {
	s.t.Helper()
	if s.lab.second == nil {
		s.replaceSecond(s.lab.deb)
	}
	if s.second == nil {
		s.second = s.join(s.lab.second)
	}
	return &SecondHost{s.second}
}

// FreshHost returns a second host that has never had lund, and that no later scene gets. It
// costs a boot, and must come before any call of SecondHost in the scene.
func (s *Scene) FreshHost() *SecondHost {
	s.t.Helper()
	s.replaceSecond(nil)
	s.fresh = true
	return s.SecondHost()
}

func (s *Scene) replaceSecond(deb []byte) {
	s.t.Helper()
	s.lab.discardSecond()
	g, err := s.lab.newGuest(secondHost, deb)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.lab.second = g
}

// Defer has f undo a setting at the end of the scene: after the report of a failure,
// the healing of faults and the end of writers and processes, and before volumes are swept away.
func (s *Scene) Defer(f func()) { s.settings.add(f) }

// SpendGuests has the next scene boot new guests. That is quicker than undoing hundreds of volumes.
func (s *Scene) SpendGuests() { s.spent = true }

func (s *Scene) hosts() []*Host {
	if s.second == nil {
		return []*Host{s.Host}
	}
	return []*Host{s.Host, s.second}
}

// end leaves the lab soiled if any step fails the test.
func (s *Scene) end() {
	reported := s.t.Failed()
	if s.second != nil {
		(&SecondHost{s.second}).revive()
	}
	if reported {
		s.report()
	}
	if s.spent {
		return
	}
	defer func() {
		if s.t.Failed() && !reported {
			s.report()
		}
	}()
	s.faults.run()
	s.activity.run()
	s.settings.run()
	if s.fresh {
		s.lab.discardSecond()
		s.second = nil
	}
	for _, h := range s.hosts() {
		h.sweep()
	}
	s.array.run()
	s.lab.soiled = false
}

func (s *Scene) report() {
	for _, h := range s.hosts() {
		h.report()
	}
}

type undo []func()

func (u *undo) add(f func()) { *u = append(*u, f) }

func (u *undo) run() {
	for len(*u) > 0 {
		last := len(*u) - 1
		f := (*u)[last]
		*u = (*u)[:last]
		f()
	}
}

// Patience is how long Eventually waits.
const Patience = 90 * time.Second

// Eventually waits until check returns nil. The last error says what was seen instead.
func (s *Scene) Eventually(what string, check func() error) {
	s.t.Helper()
	s.Within(Patience, what, check)
}

// Until waits until a condition holds.
func (s *Scene) Until(what string, holds func() bool) {
	s.t.Helper()
	s.Eventually(what, func() error {
		if !holds() {
			return errors.New("it never happened")
		}
		return nil
	})
}

// Within is Eventually with a limit that is part of the promise under test.
func (s *Scene) Within(limit time.Duration, what string, check func() error) {
	s.t.Helper()
	deadline := time.Now().Add(limit)
	// Looking costs the guest's CPU, so look less often as time goes by.
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %s for %s: %v", limit, what, err)
		}
		time.Sleep(pause)
	}
}
