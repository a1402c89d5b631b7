//go:build lab

package scenarios

import (
	"slices"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// diagnosis checks the doctor's exit status and the codes of its warnings and errors, and returns all that it said.
func (u user) diagnosis(status int, codes ...string) string {
	u.t.Helper()
	r := u.Run("lunctl", "doctor", "--json")
	var findings []struct{ Verdict, Code string }
	var got []string
	decode(u.t, r.Stdout, &findings)
	for _, f := range findings {
		if f.Verdict != "ok" && f.Verdict != "note" {
			got = append(got, f.Code)
		}
	}
	if r.Code != status || !slices.Equal(slices.Compact(got), codes) {
		u.t.Fatalf("want status %d and %v, but %v", status, codes, r)
	}
	return r.Stdout
}

func TestDoctorFindsWhatIsWrongWithARealHost(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	u.attachWhole(volumeOf("db", target, 0))
	version := func(name string) string {
		return name + " " + u.Must("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", name)
	}
	contains(t, "a sound host", u.diagnosis(0), version("open-iscsi"), version("multipath-tools"), u.Initiator(), "2 portals of 1 volume")
	t.Log(u.Must("lunctl", "doctor"))
	contains(t, "what a user is told", u.Exec(lab.Command{Args: []string{"lunctl", "doctor"}, Unprivileged: true}).Stdout, "as root", "Errors: 0")

	target.StopPortal(lab.Portal2)
	u.waitFor("db", "degraded 1/2")
	contains(t, "the finding", u.diagnosis(3, "portal-down", "volume-degraded"), lab.Portal2, "refused")
	target.StartPortal(lab.Portal2)

	u.amendUnit("[Unit]\nRequires=iscsid.service\n[Service]\nPrivateTmp=yes\n")
	u.waitHealthy("db")
	s.Defer(func() { u.Must("systemctl", "enable", "lund") })
	u.Shell(`systemctl disable lund; cp /usr/sbin/lund /usr/sbin/lund.new; mv /usr/sbin/lund.new /usr/sbin/lund`)
	u.diagnosis(4, "not-enabled", "old-process", "bound", "namespace-setting", "own-namespace")
}

func TestDoctorWorksWhileAllIsDownAndStartsNothing(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	u.attach(volumeOf("db", target, 0))
	u.stopWithGuard()
	u.stopWithSocket("multipathd")
	target.StopPortal(lab.Portal1)
	u.WriteFile("/etc/multipath.conf", `defaults {
		reservation_key 0x1
		no_such_key 1
	}
	overrides {
		fast_io_fail_tmo off
	}
	blacklist {
		devnode "^sda"
		wwid "`+target.Disk(0).WWID+`"
	}
	`, 0o644)
	u.WriteFile("/etc/iscsi/initiatorname.iscsi", "GenerateName=yes\n", 0o600)
	u.WriteFile("/etc/iscsi/iscsid.conf", "node.conn[0].timeo.noop_out_interval = 0\n", 0o600)
	u.WriteFile(configFile, "retry_intervall = 3\n", 0o644)
	u.WriteFile("/var/lib/lund/volumes/torn.json", "{", 0o600)
	u.WriteFile("/var/lib/lund/volumes/later.json", `{"format": 99}`, 0o600)
	daemons := func() string { return u.Run("systemctl", "is-active", "lund", "lund-guard", "multipathd").Stdout }
	const allStopped = "inactive\ninactive\ninactive\n"
	const changeTimes = `find /etc /var/lib/lund /run/lund /run/multipath -printf '%p %C@\n' 2>&1 | sort`
	equal(t, "the daemons at first", daemons(), allStopped)
	u.Shell(changeTimes + ` >/tmp/change-times`)

	said := u.diagnosis(4, "daemon-down", "no-initiator-name", "no-pings", "multipath-syntax", "may-be-blacklisted", "blacklisted",
		"reservation-key", "slow-failover", "bad-config", "newer-record", "damaged-record", "portal-down", "no-portal")

	contains(t, "the findings", said, "lund.service is inactive", "multipathd.service is inactive", "retry_interval", "no_such_key")
	equal(t, "a monitoring plugin's status", u.Run("lunctl", "status", "--check").Code, 2)
	equal(t, "the daemons afterwards", daemons(), allStopped)
	u.Shell(changeTimes + ` | diff /tmp/change-times -`)
	t.Log(u.Run("lunctl", "doctor").Stdout)
	target.StartPortal(lab.Portal1)
}
