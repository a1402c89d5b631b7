//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

const (
	// tick paces the actors. Each look costs the guests' CPU.
	tick = 100 * time.Millisecond
	// starved is how long a step may be held up before the faults pause for it. A new iscsid takes up its sessions
	// one at a time, and each kill makes it start over, so under endless faults no limit would be safe.
	starved = 2 * time.Minute
	// patience is for one step to get through.
	patience = 6 * time.Minute
)

// run is one seed's story. Its actors take turns on the test's goroutine, as the lab's verbs require,
// while their commands run at the same time in the guests.
type run struct {
	t       *testing.T
	seed    uint64
	scene   *lab.Scene
	hosts   []*lab.Host
	targets []*lab.Target
	// spared is the host whose lund is never killed, since a new process would hide a leak.
	spared *lab.Host
	// second is the host whose lund is killed, and which reboots.
	second *lab.SecondHost
	act    int // from 1

	roles    []func(*actor)
	began    time.Time
	schedule []string
	counts   map[string]int
	active   []*fault
	truces   int // while there is one, no fault may begin
}

func newRun(t *testing.T, seed uint64) *run {
	s := shared.Begin(t)
	r := &run{t: t, seed: seed, scene: s, spared: s.Host, second: s.SecondHost(), began: time.Now(), counts: map[string]int{}}
	r.hosts = []*lab.Host{r.spared, r.second.Host}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d failed; make soak FLAGS=-seeds=%[1]d draws the same again. Its schedule:\n%s", seed, strings.Join(r.schedule, "\n"))
			for _, h := range r.hosts {
				t.Logf("what the daemons said on %s:\n%s", h.Name(),
					h.Journal("--no-hostname", "--output=short-precise", "--unit=lund", "--unit=iscsid", "--unit=multipathd"))
			}
		}
	})
	return r
}

func (r *run) note(format string, args ...any) {
	r.schedule = append(r.schedule, fmt.Sprintf("%s %6.1f s  ", time.Now().UTC().Format(time.TimeOnly), time.Since(r.began).Seconds())+fmt.Sprintf(format, args...))
}

// What ends a run.
const (
	countFaults = "faults"
	countCycles = "attach and detach cycles"
	// Without one, a short run would pass having evicted no writer.
	countTakeovers = "takeovers under I/O"
)

// acts are the parts of a run. The second host loses power after the first, and reboots after the second.
const acts = 3

// enough reports whether the act may end.
func (r *run) enough() bool {
	hasShare := func(what string, total int) bool { return r.counts[what]*acts >= total*r.act }
	return hasShare(countFaults, *faults) && hasShare(countCycles, *cycles) && r.counts[countTakeovers] > 0
}

// actor is one strand of the story. Each draws from a source of its own, so timing changes nobody's choices.
type actor struct {
	*run
	rand  *rand.Rand
	pause func() // lets the others act
}

func (r *run) cast(role func(*actor)) { r.roles = append(r.roles, role) }

// perform runs the actors until all have ended, and calls check now and then.
func (r *run) perform(check func()) {
	var turns []func() (struct{}, bool)
	for i, role := range r.roles {
		// An actor that a failure leaves behind is never resumed.
		next, _ := iter.Pull(func(yield func(struct{}) bool) {
			role(&actor{r, rand.New(rand.NewPCG(r.seed, uint64(r.act*len(r.roles)+i))), func() { yield(struct{}{}) }})
		})
		turns = append(turns, next)
	}
	reported := time.Now()
	for n := 0; len(turns) > 0; n++ {
		turns = slices.DeleteFunc(turns, func(next func() (struct{}, bool)) bool {
			_, more := next()
			return !more
		})
		if n%20 == 0 {
			check()
		}
		if time.Since(reported) > time.Minute {
			reported = time.Now()
			r.t.Logf("so far: %d of %d faults, %d of %d cycles, %d of 1 takeovers",
				r.counts[countFaults], *faults, r.counts[countCycles], *cycles, r.counts[countTakeovers])
		}
		time.Sleep(tick)
	}
}

func (a *actor) until(what string, holds func() bool) {
	paused := false
	for began := time.Now(); !holds(); a.pause() {
		if time.Since(began) > patience {
			a.t.Fatalf("waited %s for %s", patience, what)
		}
		if time.Since(began) > starved && !paused {
			a.note("the faults pause for %s", what)
			paused = true
			if a.truces == 0 {
				a.counts["pauses of the faults"]++
			}
			a.truces++
		}
	}
	if paused {
		a.truces--
	}
}

// try runs a command once.
func (a *actor) try(h *lab.Host, c lab.Command) (result lab.Result) {
	line := h.Name() + ": " + strings.Join(c.Args, " ")
	a.note("%s", line)
	p := h.StartCommand(c)
	ended := p.Ended()
	a.until(line, func() bool {
		select {
		case <-ended:
			return true
		default:
			return false
		}
	})
	result = p.Wait()
	if result.Code != 0 {
		a.note("%s: %v", h.Name(), result)
	}
	return result
}

// excused are the errors that a fault explains. A target with all its portals stopped looks unknown,
// and udev holds a device that has no path.
var excused = []string{"Unavailable", "Unreachable", "HostNotReady", "Timeout", "NoSuchTarget", "Busy"}

// errorName passes over "lunctl: warning: ".
var errorName = regexp.MustCompile(`(?m)^lunctl: ([A-Z]\w+): `)

// call repeats a lunctl command, as kubelet would, until it gets an answer that no fault explains.
// It returns the error's name, or "" for success.
func (a *actor) call(h *lab.Host, args ...string) (name string, result lab.Result) {
	a.until(fmt.Sprint(h.Name(), " to get through with ", args), func() bool {
		result, name = a.try(h, lab.Command{Args: args}), ""
		if result.Code == 0 {
			return true
		}
		name = "an error with no name"
		if match := errorName.FindStringSubmatch(result.Stderr); match != nil {
			name = match[1]
		}
		if !slices.Contains(excused, name) {
			return true
		}
		a.counts["calls repeated after "+name]++
		a.wait(time.Second)
		return false
	})
	return name, result
}

func (a *actor) must(h *lab.Host, args ...string) string {
	name, result := a.call(h, args...)
	if name != "" {
		a.t.Fatalf("%s: %v", h.Name(), result)
	}
	return strings.TrimSpace(result.Stdout)
}

// wait is for the length of a fault, or the pause between two.
func (a *actor) wait(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		a.pause()
	}
}

func (a *actor) between(least, most time.Duration) time.Duration {
	return least + time.Duration(a.rand.Int64N(int64(most-least)))
}

// inCalm runs do once the faults have ended. It is for verbs that wait for I/O, during which nothing could heal.
func (a *actor) inCalm(do func()) {
	a.truces++
	a.until("the faults to end", func() bool { return len(a.active) == 0 })
	do()
	a.truces--
}

type status struct {
	Health, Reason string
	RideOut        string `json:"ride_out"`
	InForce        string `json:"ride_out_in_force"`
	PathsUp        int    `json:"paths_up"`
	PathsWanted    int    `json:"paths_wanted"`
}

func (s status) whole() bool   { return s.PathsUp == s.PathsWanted && s.InForce == s.RideOut }
func (s status) healthy() bool { return s.whole() && s.Health == "healthy" }

func (r *run) status(h *lab.Host, name string) (s status) {
	result := h.Run("lunctl", "status", name, "--json")
	if result.Code != 0 {
		// lund does not answer just after a boot. The missing path keeps this status from counting as whole.
		return status{Reason: result.String(), PathsWanted: 1}
	}
	if err := json.Unmarshal([]byte(result.Stdout), &s); err != nil {
		r.t.Fatal(err)
	}
	return s
}

func (r *run) await(h *lab.Host, name, what string, holds func(status) bool) {
	r.scene.Within(patience, name+" to be "+what+" on "+h.Name(), func() error {
		if s := r.status(h, name); !holds(s) {
			return fmt.Errorf("it is %+v", s)
		}
		return nil
	})
}
