//go:build soak

package soak

import (
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// fault is one piece of harm, and its undoing.
type fault struct {
	kind, victim string // faults with one victim never overlap
	lasts        time.Duration
	begin, end   func()

	until time.Time
}

// mostFaults at a time lets faults meet, and leaves the work some room.
const mostFaults = 3

func nemesis(a *actor) {
	heal := func() {
		a.active = slices.DeleteFunc(a.active, func(f *fault) bool {
			over := time.Now().After(f.until)
			if over {
				a.note("end of %s: %s", f.kind, f.victim)
				f.end()
			}
			return over
		})
	}
	for !a.enough() {
		f, due := a.draw(), time.Now().Add(a.between(0, 4*time.Second))
		taken := func(other *fault) bool { return other.victim == f.victim }
		// Whoever calls a truce bounds this wait.
		for heal(); time.Now().Before(due) || a.truces > 0 || slices.ContainsFunc(a.active, taken) || len(a.active) == mostFaults; heal() {
			a.pause()
		}
		a.note("%s: %s, for %.1f s", f.kind, f.victim, f.lasts.Seconds())
		f.begin()
		f.until, a.active = time.Now().Add(f.lasts), append(a.active, f)
		a.counts[countFaults]++
		a.counts[countFaults+": "+f.kind]++
	}
	a.until("the last fault to end", func() bool {
		heal()
		return len(a.active) == 0
	})
}

func (a *actor) draw() *fault {
	h := a.hosts[a.rand.IntN(len(a.hosts))]
	network := 1 + a.rand.IntN(lab.Networks)
	link := h.Link(network)
	// The kernel takes 10 s to notice a silent path, so the lengths lie on both sides of that.
	lasts := a.between(time.Second/2, 14*time.Second)
	switch n := a.rand.IntN(20); {
	case n < 4:
		return &fault{kind: "link down", victim: h.Name() + " " + link.Device, lasts: lasts, begin: link.Down, end: link.Up}
	case n < 8:
		return &fault{kind: "packets dropped", victim: h.Name() + " " + link.Device, lasts: lasts, begin: link.Cut, end: link.Heal}
	case n < 9:
		return outage(h, a.between(5*time.Second, 25*time.Second))
	case n < 14:
		target := a.targets[max(0, a.rand.IntN(2*len(a.targets))-len(a.targets))] // mostly the common one
		portal := target.Portals[network-1]
		return &fault{
			kind: "portal restarted", victim: target.IQN + " at " + portal, lasts: lasts / 2,
			begin: func() { target.StopPortal(portal) }, end: func() { target.StartPortal(portal) },
		}
	case n < 16:
		return kill(a.second.Host, "lund", lasts/5)
	case n < 18:
		return kill(h, "iscsid", lasts/5)
	default:
		return kill(h, "multipathd", lasts/5)
	}
}

// outage drops all of a host's packets. Its end also ends any other loss of packets there.
func outage(h *lab.Host, lasts time.Duration) *fault {
	all := func(verb func(lab.Link)) func() {
		return func() {
			for network := range lab.Networks {
				verb(h.Link(network + 1))
			}
		}
	}
	return &fault{kind: "all paths lost", victim: h.Name(), lasts: lasts, begin: all(lab.Link.Cut), end: all(lab.Link.Heal)}
}

// kill ends a daemon with no warning. systemd or a socket may start it again before the fault's end does.
// As in a crash, systemd ends the daemon's children afterwards. The soak therefore does not cover an iscsid
// that outlives the child which takes up the existing sessions. Such an iscsid never recovers them, nor does lund.
func kill(h *lab.Host, unit string, lasts time.Duration) *fault {
	return &fault{
		kind: unit + " killed", victim: fmt.Sprint(unit, " on ", h.Name()), lasts: lasts,
		begin: func() { h.Run("systemctl", "kill", "--kill-whom=main", "--signal=KILL", unit) },
		end:   func() { h.Shell(`systemctl reset-failed "$1*"; systemctl start --no-block "$1"`, unit) },
	}
}
