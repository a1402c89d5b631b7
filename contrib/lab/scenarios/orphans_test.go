//go:build lab

package scenarios

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// doomIscsid has iscsid killed at its nth request to the kernel. The function that it returns ends the threat,
// and reports whether iscsid died.
func (u user) doomIscsid(n int) func() bool {
	u.t.Helper()
	u.Shell("systemctl reset-failed 'iscsid*'; systemctl start iscsid")
	pid := u.Must("systemctl", "show", "--property=MainPID", "--value", "iscsid")
	tracer := u.Start("strace", "-o", "/dev/null", "-p", pid, "-e", "trace=sendmsg", "-e", fmt.Sprint("inject=sendmsg:signal=KILL:when=", n))
	u.scene.Until("iscsid to be traced", func() bool { return !strings.Contains(u.ReadFile("/proc/"+pid+"/status"), "TracerPid:\t0\n") })
	return func() bool {
		died := u.Run("test", "-e", "/proc/"+pid+"/fd/0").Code != 0
		if !died {
			tracer.Signal(syscall.SIGTERM)
		}
		tracer.Wait()
		return died
	}
}

func (u user) dieAt(n int, command ...string) {
	u.t.Helper()
	spare := u.doomIscsid(n)
	u.Run(command...)
	equal(u.t, "iscsid died", spare(), true)
}

// dieInLogin is an administrator's login that iscsid dies in.
func (u user) dieInLogin(n int, target *lab.Target) {
	u.t.Helper()
	record := []string{"iscsiadm", "--mode", "node", "--targetname", target.IQN, "--portal", target.Portals[0]}
	u.Must(append(record, "--op", "new")...)
	u.dieAt(n, append(record, "--login")...)
	u.Must(append(record, "--op", "delete")...)
}

// dieAtEach kills iscsid at one request after another, until a step has fewer.
func dieAtEach(t *testing.T, next func(n int) int, before, step, after func(user, volume)) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	for n := 1; ; n = next(n) {
		t.Log("request", n)
		before(u, db)
		spare := u.doomIscsid(n)
		step(u, db)
		died := spare()
		after(u, db)
		s.Eventually("no session to be left", func() error {
			if left := u.Sessions(""); len(left) > 0 {
				return fmt.Errorf("there are %+v", left)
			}
			return nil
		})
		if !died {
			equal(t, "iscsid died at least once", n > 1, true)
			return
		}
	}
}

func attachIt(u user, v volume) { u.attachWhole(v) }
func detachIt(u user, v volume) { u.detach(v.name) }
func nothing(user, volume)      {}

func TestIscsidThatDiesInALoginLeavesNothing(t *testing.T) {
	// After the first few, the requests are dozens of settings.
	dieAtEach(t, func(n int) int { return n + 1 + n/5 }, nothing, attachIt, detachIt)
}

// restartIscsidWithALingeringChild leaves iscsid idle, and the child that takes up the target's sessions unfinished.
func (u user) restartIscsidWithALingeringChild(target *lab.Target) {
	u.t.Helper()
	isRecovering := func() bool {
		return strings.Contains(u.Must("iscsiadm", "--mode", "session", "--print", "1"), "REOPEN")
	}
	stopPortals(target)
	u.waitNoActivePath(target.Disk(0))
	u.restart("iscsid")
	u.scene.Until("iscsid to take up a session", isRecovering)
	u.Shell(`pkill --signal STOP --parent "$(systemctl show --property=MainPID --value iscsid)"`)
	startPortals(target)
	u.scene.Until("iscsid to be idle", func() bool { return !isRecovering() })
}

// The child has iscsid's socket to the kernel, by which the session names its creator.
func TestIscsidThatDiesInALoginBeforeItsChildLeavesNothing(t *testing.T) {
	s, u := begin(t)
	other, target := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	u.attachWhole(volumeOf("other", other, 0))
	u.restartIscsidWithALingeringChild(other)
	namelessSessions := func() int { return len(u.Sessions("(null)")) }
	spare := u.doomIscsid(3)
	attach := u.Start(db.attachCommand()...)
	u.waitJournal("iscsid did not answer", "--unit=lund")
	equal(t, "iscsid died", spare(), true)
	equal(t, "the sessions without a name", namelessSessions(), 1)

	u.Must("systemctl", "kill", "--signal=KILL", "iscsid")

	succeeded(t, attach.Wait())
	s.Until("that session to be removed", func() bool { return namelessSessions() == 0 })
	u.waitHealthy("other")
	u.detach("other")
	u.proveAndDetach(db, target)
}

func TestIscsidThatDiesInALogoutLeavesNothing(t *testing.T) {
	dieAtEach(t, func(n int) int { return n + 1 }, attachIt, detachIt, nothing)
}

// The request waits in iscsid's socket, and outlives both iscsiadm and the volume.
func TestLoginThatIscsidMakesAfterTheDetachIsLoggedOut(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	u.restart("iscsid")
	thaw := func() { u.Must("systemctl", "kill", "--signal=CONT", "iscsid") }
	s.Defer(thaw)
	u.Must("systemctl", "kill", "--signal=STOP", "iscsid")
	attach := u.tryAttach(volumeOf("db", target, 0), "--timeout", "5s")
	equal(t, "the attach's exit status", attach.Code, 1)
	u.waitJournal("db: detached", "--unit=lund")
	equal(t, "the sessions", u.Sessions(""), nil)

	thaw()

	u.waitJournal("logged out", "--unit=lund")
	u.WaitClean(target)
}

func TestOrphanedSessionOfAnotherLoginIsALeak(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	other := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2}})
	db := volumeOf("db", other, 0)
	writer := u.StartWriter(u.attachWhole(db))
	its := u.Sessions("")[0].ID
	u.Must("systemctl", "stop", "lund")
	u.dieInLogin(3, target)
	u.restart("iscsid")
	equal(t, "sessions", len(u.Sessions("")), 2)

	u.Must("systemctl", "start", "lund")

	u.removeOrphan()
	equal(t, "sessions", len(u.Sessions("")), 1)
	equal(t, "the session that stays", u.Sessions("")[0].ID, its)
	writer.WaitForProgress()
	writer.Finish()
	u.proveAndDetach(db, other)
}

func TestLogoutThatANewIscsidRefusesEndsWhenItIsStopped(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	u.attachWhole(volumeOf("db", target, 0))
	id := fmt.Sprint(u.Sessions(target.IQN)[0].ID)
	u.Must("systemctl", "stop", "lund")
	u.dieAt(4, "iscsiadm", "--mode", "session", "--sid", id, "--logout") // once the connection is stopped
	u.restart("iscsid")
	u.Must("systemctl", "start", "lund")
	s.Until("iscsid to refuse", func() bool {
		return strings.Contains(u.Run("lunctl", "detach", "db", "--timeout", "5s").Stderr, "cannot log out until the portal answers")
	})

	u.stopIscsid()

	u.detach("db")
}

func TestLoginThatANewIscsidRetriesForEverIsALeakOnceItIsStopped(t *testing.T) {
	s, u := begin(t)
	u.Must("systemctl", "stop", "lund")
	u.dieInLogin(5, s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})) // once the target is named
	u.restart("iscsid")
	u.Must("systemctl", "start", "lund")
	equal(t, "sessions", len(u.Sessions("")), 1)

	u.stopIscsid()
	u.removeOrphan()

	equal(t, "sessions", len(u.Sessions("")), 0)
}

// removeOrphan removes the one leak, which lund has to list and to have left alone.
func (u user) removeOrphan() {
	u.t.Helper()
	u.Must("lunctl", "repair")
	leaks := u.Must("lunctl", "leaks")
	contains(u.t, "the leaks", leaks, "half made by an iscsid that died")
	u.Must("lunctl", "leaks", "--remove", regexp.MustCompile(`session:\d+`).FindString(leaks))
}

func (u user) stopIscsid() {
	u.scene.Defer(func() { u.Must("systemctl", "start", "iscsid.socket") })
	u.Must("systemctl", "stop", "iscsid.socket", "iscsid")
}
