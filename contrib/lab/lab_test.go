//go:build lab

package lab_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// These tests try the lab's verbs with bare iscsiadm, so that a scenario can trust them.

var shared *lab.Lab

func TestMain(m *testing.M) { lab.Main(m, lab.Options{Bare: true}, &shared) }

// login makes one attempt, and returns iscsiadm's exit code.
func login(h *lab.Host, iqn, portal string, settings ...string) int {
	return h.Run(loginCommand(iqn, portal, settings...)...).Code
}

func loginCommand(iqn, portal string, settings ...string) []string {
	node := fmt.Sprintf("iscsiadm -m node -T %s -p %s", iqn, portal)
	update := node + " -o update -n node.session.initial_login_retry_max -v 0"
	for pair := range slices.Chunk(settings, 2) {
		update += fmt.Sprintf(" -n %s -v %s", pair[0], pair[1])
	}
	return []string{"sh", "-c", node + " -o new && " + update + " && " + node + " --login"}
}

// connect logs in and returns the device of a LUN.
func connect(t *testing.T, s *lab.Scene, h *lab.Host, iqn, portal string, lun int) (device string) {
	t.Helper()
	equal(t, "login", login(h, iqn, portal), 0)
	s.Until("the disk", func() bool {
		for _, session := range h.Sessions(iqn) {
			if session.Portal == portal && session.Disks[lun] != "" {
				device = "/dev/" + session.Disks[lun]
				return h.Run("blockdev", "--getsize64", device).Code == 0
			}
		}
		return false
	})
	return device
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wwidOf(h *lab.Host, device string) string {
	return h.Must("/lib/udev/scsi_id", "--whitelisted", "--device="+device)
}

func TestCommands(t *testing.T) {
	h := shared.Begin(t).Host
	r := h.Exec(lab.Command{Args: []string{"sh", "-c", "cat; id -un >&2; exit 3"}, Stdin: "in", Unprivileged: true})
	equal(t, "result", fmt.Sprintln(r.Stdout, r.Code, r.Stderr), "in 3 nobody\n\n")

	p := h.Start("sh", "-c", "echo ready; sleep infinity")
	p.WaitForOutput("ready")
	equal(t, "exit code", p.Stop(syscall.SIGTERM).Code, 128+15)

	h.Install("hello", []byte("#!/bin/sh\nlogger hello from a script\n"))
	h.Must("hello")
	equal(t, "logged", strings.Contains(h.Journal(), "hello from a script"), true)
}

func TestCleanCheckSeesEveryKindOfLeftover(t *testing.T) {
	s := shared.Begin(t)
	h := s.Host
	target, other := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{})
	h.CheckClean(target)

	wwid := target.Disk(0).WWID
	device := connect(t, s, h, target.IQN, lab.Portal1, 0)
	s.Until("a map", func() bool {
		h.Run("multipath", "-a", device)
		h.Run("multipathd", "add", "path", device)
		return len(h.Maps()[wwid].Disks) == 1
	})
	h.WriteFile("/var/lib/lund/volumes/v", `{"target":"`+target.IQN+`"}`, 0o600)
	h.WriteFile("/etc/multipath/conf.d/lund.conf", "# wwid "+wwid, 0o644)
	h.Must("dmsetup", "create", "lund-"+wwid, "--uuid", "lund-"+wwid, "--table", "0 2048 linear "+h.Maps()[wwid].Device+" 0")
	s.Defer(func() { h.Must("dmsetup", "remove", "--retry", "lund-"+wwid) })
	h.WriteFile("/run/lund/gated/"+wwid, "", 0o644)
	h.Shell(`mkdir -p /dev/lund; ln -s "$1" /dev/lund/v`, h.Barriers()[wwid].Device)
	s.Defer(func() { h.RemoveFile("/dev/lund/v") })
	h.CheckClean(other)
	h.WriteFile(h.ISCSIDatabase()+"/ifaces/lund-x", "iface.transport_name = tcp\n", 0o600)

	var kinds []string
	for _, line := range h.Leftovers(target) {
		kinds = append(kinds, strings.Fields(line)[0])
	}
	equal(t, "leftovers", strings.Join(kinds, " "), "session disk map barrier node iface record link marker drop-in")
	equal(t, "sessions on the target", target.SessionCount(), 1)
	equal(t, "logged in", fmt.Sprint(target.LoggedIn(lab.Portal1), target.LoggedIn(lab.Portal2)), "["+h.Initiator()+"] []")
}

func TestLUNsChangeUnderASession(t *testing.T) {
	s := shared.Begin(t)
	h := s.Host
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2v6}, LUNs: []int{0, 7}})
	device, disk := connect(t, s, h, target.IQN, lab.Portal2v6, 7), target.Disk(7)
	equal(t, "WWID", wwidOf(h, device), disk.WWID)
	h.CheckIO(device, disk)

	disk.Resize(64 << 20)
	equal(t, "grown", strings.Contains(h.Must("sg_readcap", device), "67108864 bytes"), true)

	w := h.StartWriter(device)
	target.WriteProtect(7, true)
	s.Until("a refused write", func() bool { return w.Stats().Errors > 0 })
	w.Stop()

	twin := s.NewDisk(lab.DiskSpec{Serial: target.Disk(0).Serial})
	target.Map(7, twin)
	equal(t, "WWID of the replacement", wwidOf(h, device), target.Disk(0).WWID)

	target.SetALUA(lab.Portal2v6, lab.Standby)
	// The kernel may have seen the write protection, and then lets nobody open the disk for writing.
	s.Until("standby", func() bool {
		return strings.Contains(h.Run("sg_rtpg", "--readonly", "--decode", device).Stdout, "(standby)")
	})
}

func TestWriterNoticesLostData(t *testing.T) {
	s := shared.Begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	w := s.Host.StartWriter(connect(t, s, s.Host, target.IQN, lab.Portal1, 0))
	s.Host.Must("dd", "if=/dev/zero", "of="+target.Disk(0).File, "bs=1M", "count=1", "conv=notrunc")
	equal(t, "noticed", strings.Contains(w.Stop().FirstError, "does not hold what was written"), true)
}

func TestRestartKeepsOnlyAPersistentReservation(t *testing.T) {
	s := shared.Begin(t)
	h := s.Host
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2}, LUNs: []int{0, 1}})
	device := connect(t, s, h, target.IQN, lab.Portal2, 1)
	held := func(lun int) string {
		r := target.Disk(lun).Reservation()
		return fmt.Sprint(r.Holder, r.Keys)
	}
	const reserve = `sg_turs "$1" || true
		sg_persist --out --register --param-sark=abc $2 "$1"; sg_persist --out --reserve --param-rk=abc --prout-type=5 "$1"`
	h.Shell(reserve, "/dev/"+h.Sessions(target.IQN)[0].Disks[0], "")
	h.Shell(reserve, device, "--param-aptpl")
	const want = "0x0000000000000abc [0x0000000000000abc]"
	equal(t, "before the restart", held(0), want)
	w := h.StartWriter(device)

	target.Restart()

	equal(t, "without APTPL", held(0), "0x0000000000000000 []")
	equal(t, "with APTPL", held(1), want)
	target.Disk(1).CheckWrites(w.Finish())
}

func TestAccessControl(t *testing.T) {
	const refused, auth = 24, "node.session.auth."
	s := shared.Begin(t)
	h := s.Host
	chap := lab.CHAP{User: "host", Secret: "first-secret", UserIn: "array", SecretIn: "array-secret"}
	target := s.NewTarget(lab.TargetSpec{CHAP: chap})
	settings := []string{
		auth + "authmethod", "CHAP", auth + "username", chap.User, auth + "password", chap.Secret,
		auth + "username_in", chap.UserIn, auth + "password_in", chap.SecretIn,
	}
	equal(t, "no secret", login(h, target.IQN, lab.Portal1), refused)
	equal(t, "the secret", login(h, target.IQN, lab.Portal1, settings...), 0)
	chap.Secret = "second-secret"
	target.SetCHAP(chap)
	equal(t, "the old secret", login(h, target.IQN, lab.Portal2, settings...), refused)

	private := s.NewTarget(lab.TargetSpec{Initiators: []string{"iqn.2026-01.org.example.host:other"}})
	equal(t, "a stranger", login(h, private.IQN, lab.Portal1), refused)

	discover := []string{"iscsiadm", "-m", "discovery", "-t", "st", "-p", lab.Portal1, "-o", "nonpersistent"}
	equal(t, "portals discovered", strings.Count(h.Must(discover...), target.IQN), 3)
	s.SetDiscoveryCHAP(chap)
	equal(t, "discovery with no secret", h.Run(discover...).Code, refused)
}

func TestOddPortals(t *testing.T) {
	s := shared.Begin(t)
	h := s.Host

	tgt := s.NewTgtTarget()
	device := connect(t, s, h, tgt.IQN, tgt.Portals[1], tgt.LUN)
	equal(t, "tgt's WWID", wwidOf(h, device), tgt.Disk.WWID)
	equal(t, "tgt's sessions", tgt.SessionCount(), 1)

	redirected := s.NewTarget(lab.TargetSpec{})
	connect(t, s, h, redirected.IQN, redirected.NewRedirect(lab.Portal3), 0)
	equal(t, "current portal", h.Sessions(redirected.IQN)[0].CurrentPortal, lab.Portal3)

	target, stalling := s.NewTarget(lab.TargetSpec{}), s.NewStallingPortal(lab.Portal2)
	p := h.Start(loginCommand(target.IQN, stalling.Portal)...)
	stalling.WaitForLogin()
	equal(t, "sessions while stalled", target.SessionCount(), 0)
	stalling.Release()
	equal(t, "login", p.Wait().Code, 0)
}

func TestFaultsStallAWriterUntilTheyEnd(t *testing.T) {
	s := shared.Begin(t)
	h := s.Host
	target, link := s.NewTarget(lab.TargetSpec{}), h.Link(2)
	device := connect(t, s, h, target.IQN, lab.Portal2, 0)
	for _, fault := range []struct {
		name       string
		begin, end func()
	}{
		{"silent loss", link.Cut, link.Heal},
		{"link down", link.Down, link.Up},
		{"delay", func() { link.Delay(600 * time.Millisecond) }, func() { link.Delay(0) }},
		{"stopped portal", func() { target.StopPortal(lab.Portal2) }, func() { target.StartPortal(lab.Portal2) }},
	} {
		w := h.StartWriter(device)
		fault.begin()
		s.Until("a stall from "+fault.name, func() bool { return w.Stats().LongestStall > time.Second })
		fault.end()
		w.Finish()
	}
}

func TestSecondHostKeepsItsDisk(t *testing.T) {
	s := shared.Begin(t)
	h, target := s.SecondHost(), s.NewTarget(lab.TargetSpec{})
	h.Freeze()
	h.Thaw()

	h.Shell("echo kept >/root/note; sync")
	h.PowerLoss()
	h.Boot()
	equal(t, "after a power loss", h.ReadFile("/root/note"), "kept\n")

	h.Shell("echo unsynced >/root/note")
	h.Reboot()
	equal(t, "after a reboot", h.ReadFile("/root/note"), "unsynced\n")

	for _, portal := range target.Portals {
		h.CheckIO(connect(t, s, h.Host, target.IQN, portal, 0), target.Disk(0))
	}
	equal(t, "logged in", fmt.Sprint(target.LoggedIn(lab.Portal3)), "["+h.Initiator()+"]")
}
