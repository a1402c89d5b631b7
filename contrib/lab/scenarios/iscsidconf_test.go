//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// configureIscsid adds a line to iscsid.conf until the end of the scene.
func (u user) configureIscsid(line string) {
	u.t.Helper()
	const file = "/etc/iscsi/iscsid.conf"
	u.WriteFile(file, u.Must("cat", file)+"\n"+line+"\n", 0o600)
}

func TestNrSessionsIsHonoured(t *testing.T) {
	s, u := begin(t)
	u.configureIscsid("node.session.nr_sessions = 2")
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1, 2}})
	db, logs, held := volumeOf("db", target, 0), volumeOf("logs", target, 1), volumeOf("held", target, 2)

	refused(t, u.tryAttach(db, "--min-paths", "3"), "TooFewPaths")
	u.attach(db)
	u.attach(logs)
	u.waitFor("db", "healthy 4/4")
	u.waitFor("logs", "healthy 4/4")
	equal(t, "sessions", len(u.SessionIDs(target.IQN)), 4)
	u.attach(held, exclusive...)
	u.waitFor("held", "healthy 4/4")

	writers := []*lab.Writer{u.StartWriter(db.device()), u.StartWriter(held.device())}
	u.Link(1).Cut()
	u.waitFor("db", "degraded 2/4")
	u.Link(1).Heal()
	u.waitFor("db", "healthy 4/4")
	u.waitFor("held", "healthy 4/4")
	for _, writer := range writers {
		writer.Finish()
	}
	u.detach("logs")
	u.detach("held")
	u.proveAndDetach(db, target)
}

func TestATargetThatDemandsADigestIsRefusedWithAdviceThatWorks(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	s.Host.Shell(`echo CRC32C >"/sys/kernel/config/target/iscsi/$1/tpgt_1/param/HeaderDigest"`, target.IQN)
	db := volumeOf("db", target, 0)

	refused(t, u.tryAttach(db), "Unsupported", "node.conn[0].iscsi.HeaderDigest", "None,CRC32C")
	u.CheckClean(target)

	u.configureIscsid("node.conn[0].iscsi.HeaderDigest = None,CRC32C\nnode.conn[0].iscsi.DataDigest = None,CRC32C")
	u.attachWhole(db)
	equal(t, "the session's header digest", u.Shell("cat /sys/class/iscsi_connection/*/header_digest"), "1")
	u.proveAndDetach(db, target)
}

func TestDiscoveryKeepsItsSecretWhileIscsidIsBusy(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal1v6}})
	s.SetDiscoveryCHAP(lab.CHAP{User: "seeker", Secret: "discovery-secret"})
	secret := u.secretFile("discovery", "discovery-secret")
	u.Must("systemctl", "start", "iscsid")

	for _, portal := range target.Portals {
		// iscsiadm gives up on its first request after a second, and then connects to iscsid again.
		found := u.Shell(`iscsid=$(systemctl show --value --property MainPID iscsid)
			kill -STOP "$iscsid"
			trap 'kill -CONT "$iscsid"' EXIT
			lunctl discover "$1" --chap-user seeker --chap-secret-file "$2" &
			until [ "$(grep -c @ISCSIADM_ABSTRACT_NAMESPACE /proc/net/unix)" -ge 3 ] || ! kill -0 $!; do sleep 0.1; done
			kill -CONT "$iscsid"
			wait $!`, portal, secret)
		contains(t, "the targets", found, target.IQN)
	}
}

func TestAVolumesLifeUnderCommonIscsidSettings(t *testing.T) {
	for name, text := range map[string]string{
		"automatic startup": "node.startup = automatic\nnode.leading_login = Yes",
		"safe logout":       "iscsid.safe_logout = Yes",
		"a vendor's timers": "node.session.timeo.replacement_timeout = 5\nnode.session.iscsi.FastAbort = No\nnode.session.initial_login_retry_max = 12",
	} {
		t.Run(name, func(t *testing.T) {
			s, u := begin(t)
			s.Defer(func() { u.restart("iscsid") })
			u.configureIscsid(text)
			u.restart("iscsid")

			u.liveThroughRepairAndResize(s.NewTarget(twoLUNsOnTwoPortals))
		})
	}
}

func TestSessionsInheritDepthsAndCredentialsFromAFileWithCRLF(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "everyone", Secret: "one-secret-for-all"}
	u.configureIscsid(strings.Join([]string{
		"node.session.cmds_max = 1024",
		"node.session.queue_depth=100",
		"node.session.auth.authmethod = CHAP",
		"\tnode.session.auth.username = " + chap.User + " ",
		"node.session.auth.password = " + chap.Secret,
		"",
	}, "\r\n"))
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, CHAP: chap})
	db := volumeOf("db", target, 0)

	u.attachWhole(db)

	equal(t, "the queue depth", u.ReadFile("/sys/block/"+u.status("db").Paths[0].Disk+"/device/queue_depth"), "100\n")
	u.proveAndDetach(db, target)
}

// Only the open-iscsi of Debian 12 scans for LUNs that an array announces.
func TestTheDoctorWarnsOfARestartedIscsidThatWouldScan(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	warns := func() bool { return strings.Contains(u.Run("lunctl", "doctor", "--json").Stdout, `"automatic-scan"`) }
	u.attachWhole(db)
	equal(t, "a warning before the restart", warns(), false)

	u.restart("iscsid")
	equal(t, "a warning after the restart", warns(), s.Release() == lab.Debian12)

	u.configureIscsid("node.session.scan = manual")
	u.restart("iscsid")
	equal(t, "a warning after the advice was taken", warns(), false)
	u.waitHealthy("db")
	u.proveAndDetach(db, target)
}

// lund's iface files name no transport, for which "iscsiadm -m iface" warns. The last three parts show
// that each file which it would not warn of breaks another of the administrator's commands.
func TestIfaceFilesLeaveTheAdministratorsIscsiadmWorking(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)
	files := u.Glob("/etc/iscsi/ifaces/lund", "/var/lib/iscsi/ifaces/lund")
	findsSession := func() bool {
		return u.Run("iscsiadm", "-m", "session", "-r", fmt.Sprint(u.SessionIDs(target.IQN)[0]), "--stats").Code == 0
	}
	discoveredIfaces := func() string {
		return u.Shell(`iscsiadm -m discovery -t sendtargets -p "$2" >/dev/null
			iscsiadm -m node -T "$1" | sed -n 's/^iface.iscsi_ifacename = //p' | sort -u
			iscsiadm -m discoverydb -t sendtargets -p "$2" -o delete`, target.IQN, lab.Portal1)
	}

	equal(t, "whether iscsiadm finds the session", findsSession(), true)
	equal(t, "the ifaces of discovered nodes", discoveredIfaces(), "default")
	for _, mode := range []string{"session", "host", "node", "discoverydb"} {
		stderr := u.Run("iscsiadm", "-m", mode).Stderr
		equal(t, "whether iscsiadm -m "+mode+" speaks of lund", strings.Contains(stderr, "lund"), false)
	}

	u.stopWithGuard()
	nameTransport := func(transport string) {
		for _, file := range files {
			u.Shell(`printf '%siface.transport_name = %s\n' "$2" "$3" >"$1"`, file.Path, file.Data, transport)
		}
	}
	nameTransport("tcp")
	equal(t, "the ifaces of nodes discovered beside a valid file", discoveredIfaces(), "lund")
	nameTransport("none")
	equal(t, "whether iscsiadm finds the session by a file with another transport", findsSession(), false)
	u.Shell(`rm -f /etc/iscsi/ifaces/lund /var/lib/iscsi/ifaces/lund`)
	equal(t, "whether iscsiadm finds the session with no file", findsSession(), false)

	u.restart("lund")
	u.proveAndDetach(db, target)
}
