//go:build lab

package scenarios

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// noTimers leaves lund with only events and calls to go by.
const noTimers = "retry_interval = \"1h\"\ncheck_interval = \"1h\"\n"

// onSecondHost returns the host that can be switched off, and a user at its shell.
func (u user) onSecondHost() (*lab.SecondHost, user) {
	u.t.Helper()
	host := u.scene.SecondHost()
	return host, user{host.Host, u.t, u.scene}
}

// waitWhole waits until both the kernel and lund have a working path on each of the volume's portals,
// and lund hands out the volume's link. Just after a fault, lund's word alone might be from before it.
func (u user) waitWhole(v volume, disk *lab.Disk) {
	u.t.Helper()
	u.scene.Eventually(v.name+" to be whole", func() error {
		var disks []string
		for _, session := range u.Sessions(v.target) {
			name := session.Disks[v.lun]
			state := u.Glob("/sys/block/" + name + "/device/state")
			if session.State != "LOGGED_IN" || len(state) != 1 || state[0].Data != "running\n" {
				return fmt.Errorf("the session is %+v, and its disk %+v", session, state)
			}
			disks = append(disks, name)
		}
		slices.Sort(disks)
		dm := u.Maps()[disk.WWID]
		if len(disks) != len(v.portals) || !slices.Equal(dm.Disks, disks) {
			return fmt.Errorf("the disks are %v, and the map is %+v", disks, dm)
		}
		top := cmp.Or(u.Barriers()[disk.WWID].Device, dm.Device)
		if link := u.Glob(v.device()); len(link) != 1 || link[0].Real != top {
			return fmt.Errorf("%s does not lead to %s", v.device(), top)
		}
		if r := u.Run("dmsetup", "status", dm.Device); r.Code != 0 || strings.Contains(r.Stdout, " F ") {
			return fmt.Errorf("the map has a failed path: %v", r)
		}
		s := u.status(v.name)
		if s.PathsUp != len(disks) || s.PathsWanted != len(disks) {
			return fmt.Errorf("it is %+v", s)
		}
		// A replaced map's link leads to its successor too, until udev removes it. Only lund can tell the two apart.
		if s.Device != v.device() {
			return fmt.Errorf("lund does not hand out its link: %+v", s)
		}
		return nil
	})
}

// waitOutage waits until no path works, with a reason that starts as given.
func (u user) waitOutage(name, reason string) {
	u.t.Helper()
	u.waitStatus(name, "down, and "+reason, func(s status) bool {
		return s.Health == "down" && s.PathsUp == 0 && strings.HasPrefix(s.Reason, reason)
	})
}

// waitBackOff waits until lund means to leave each of the portals alone for half a minute or more.
func (u user) waitBackOff(name string, portals ...string) {
	u.t.Helper()
	u.scene.Eventually("lund to back off", func() error {
		var s struct {
			Paths []struct {
				Portal  string
				NextTry time.Time `json:"next_try"`
			}
		}
		decode(u.t, u.Must("lunctl", "status", name, "--json"), &s)
		soon := time.Unix(u.number("date", "+%s"), 0).Add(30 * time.Second)
		var resting []string
		for _, path := range s.Paths {
			if path.NextTry.After(soon) {
				resting = append(resting, path.Portal)
			}
		}
		if !slices.Equal(resting, portals) {
			return fmt.Errorf("the next tries are %+v", s.Paths)
		}
		return nil
	})
}

func (u user) waitRideOut(name, inForce string) {
	u.t.Helper()
	u.scene.Eventually("a ride-out of "+inForce, func() error {
		var s struct {
			InForce string `json:"ride_out_in_force"`
		}
		decode(u.t, u.Must("lunctl", "status", name, "--json"), &s)
		if s.InForce != inForce {
			return fmt.Errorf("%s has %q", name, s.InForce)
		}
		return nil
	})
}

func (u user) waitJournal(text string, args ...string) {
	u.t.Helper()
	u.scene.Until(fmt.Sprintf("%q in the journal", text), func() bool { return strings.Contains(u.Journal(args...), text) })
}

// number runs a command that prints one.
func (u user) number(args ...string) int64 {
	u.t.Helper()
	n, err := strconv.ParseInt(u.Must(args...), 10, 64)
	if err != nil {
		u.t.Fatal(err)
	}
	return n
}

func (u user) chapFlags(c lab.CHAP) []string {
	u.t.Helper()
	return []string{"--chap-user", c.User, "--chap-secret-file", u.secretFile(c.User, c.Secret)}
}

// stopPortals is the outage that a host notices soonest.
func stopPortals(target *lab.Target) {
	for _, portal := range target.Portals {
		target.StopPortal(portal)
	}
}

func startPortals(target *lab.Target) {
	for _, portal := range target.Portals {
		target.StartPortal(portal)
	}
}

func (u user) everyLink(verb func(lab.Link)) {
	u.t.Helper()
	for n := range lab.Networks {
		verb(u.Link(n + 1))
	}
}

func atMost(t *testing.T, what string, took, limit time.Duration) {
	t.Helper()
	if took > limit {
		t.Fatalf("%s took %s, more than %s", what, took, limit)
	}
}
