//go:build lab

package scenarios

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestSilentFirstPortalDoesNotStallAnAttach(t *testing.T) {
	const loginTimeout = 15 * time.Second
	s, u := begin(t)
	u.configure(`login_timeout = "` + loginTimeout.String() + `"`)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.Link(1).Cut()

	r := u.tryAttach(db)

	succeeded(t, r)
	if r.Took >= loginTimeout {
		t.Fatalf("the attach waited for the silent portal: %v", r)
	}
	contains(t, "the reason", u.waitFor("db", "degraded 2/3").Reason, "192.0.2.17")
	u.proveAndDetach(db, target)
}

func TestMinPathsFailsAndLeavesNothing(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	u.Link(1).Cut()

	r := u.tryAttach(volumeOf("db", target, 0), "--min-paths", "3", "--timeout", "20s")

	refused(t, r, "TooFewPaths", "192.0.2.17")
	// The login to the silent portal would now succeed, if it were still being tried.
	u.Link(1).Heal()
	u.WaitClean(target)
}

func TestGraceWaitsForASlowPath(t *testing.T) {
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{}), s.NewStallingPortal(lab.Portal2)
	db := volumeOf("db", target, 0).via(lab.Portal1, slow.Portal)

	attach := u.Start(db.attachCommand("--grace", "60s")...)
	slow.WaitForLogin()
	u.waitStatus("db", "up on one path", func(s status) bool { return s.PathsUp == 1 })
	equal(t, "the attach has returned", attach.Peek().Exited, false)
	slow.Release()

	succeeded(t, attach.Wait())
	equal(t, "on return", u.status("db").summary(), "healthy 2/2")
	u.proveAndDetach(db, target)
}

func TestEachRefusalHasItsOwnError(t *testing.T) {
	s, u := begin(t)
	guarded := s.NewTarget(lab.TargetSpec{CHAP: lab.CHAP{User: "host", Secret: "the-right-secret"}})
	open := s.NewTarget(lab.TargetSpec{})
	unknown := volumeOf("db", open, 0)
	unknown.target += "-unknown"

	for _, c := range []struct {
		kind, mentions string
		volume         volume
		flags          []string
	}{
		{"AuthenticationFailed", "192.0.2.", volumeOf("db", guarded, 0),
			[]string{"--chap-user", "host", "--chap-secret-file", u.secretFile("chap", "the-wrong-secret")}},
		{"NoSuchTarget", "192.0.2.", unknown, nil},
		{"NoSuchLun", "192.0.2.", volumeOf("db", open, 4242), nil},
		{"Unreachable", "192.0.2.17:3999", volumeOf("db", open, 0).via("192.0.2.17:3999", "192.0.2.33:3999"), nil},
	} {
		r := u.tryAttach(c.volume, append(c.flags, "--timeout", "60s")...)

		refused(t, r, c.kind, c.mentions)
		if r.Took > 30*time.Second {
			t.Fatalf("a definite refusal should not wait for the timeout: %v", r)
		}
		equal(t, "left after "+c.kind, u.Leftovers(nil), nil)
		equal(t, "volumes after "+c.kind, len(u.list()), 0)
	}
	u.CheckClean(guarded)
	u.CheckClean(open)
}

func TestBadInputChangesNothing(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	attach := func(options ...string) lab.Result {
		return u.Run(busctl("Attach", append([]string{"ssasta{sv}", "db", target.IQN, "1", lab.Portal1, "0", "1"}, options...)...)...)
	}

	contains(t, "the error for an unknown option", attach("min_pathz", "u", "1").Stderr, "min_pathz")
	contains(t, "the error for a wrong type", attach("read_only", "s", "yes").Stderr, "read_only")
	refused(t, u.tryAttach(volumeOf("db", target, 0).via("192.0.2.17:65536")), "InvalidArgs", "65536")
	refused(t, u.tryAttach(volume{"db", "iqn.2026-01.org.example/../x", target.Portals, 0}), "InvalidArgs")

	equal(t, "left", u.Leftovers(nil), nil)
}
