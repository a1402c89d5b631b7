//go:build lab

package scenarios

import (
	"regexp"
	"slices"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestFencingTakesNothingThatIsNotLunds(t *testing.T) {
	const foreign = lab.Key(0x123456789abcdef0)
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	device := u.diskByHand(db)
	sessions := u.Sessions(target.IQN)

	refused(t, u.tryAttach(db, exclusive...), "Busy")

	equal(t, "the administrator's session", u.Sessions(target.IQN), sessions)
	u.checkFree(disk)

	u.reserveAndLeave(target, device, foreign)
	equal(t, "the holder", disk.Reservation().Holder, foreign)
	checkUntouched := u.snapshot(disk)

	for _, command := range [][]string{db.attachCommand(byForce...), db.lunCommand("fence", "--force"), db.lunCommand("release")} {
		u.turnedAway(target, command, foreign.String())
	}

	checkUntouched()
}

type finding struct{ Check, Verdict, Detail string }

// qualify tests an array on a LUN that is full of data, and proves that the data and the host are as they were.
func (u user) qualify(v volume, target lab.AnyTarget, disk *lab.Disk, wantCode int) (findings []finding) {
	u.t.Helper()
	u.scene.Host.Shell(`yes "$2" | head --bytes="$(stat --format=%s "$1")" 1<>"$1"`, disk.File, note)
	content := disk.Checksum()
	r := u.Run(v.lunCommand("qualify", "--json")...)
	if r.Code != wantCode {
		u.t.Fatalf("want the exit code %d, but %v", wantCode, r)
	}
	decode(u.t, r.Stdout, &findings)
	u.WaitClean(target)
	equal(u.t, "the LUN's content", disk.Checksum(), content)
	return findings
}

func TestFencingQualifiesLIOAndRefusesTgt(t *testing.T) {
	s, u := begin(t)
	lio, tgt := s.NewTarget(lab.TargetSpec{}), s.NewTgtTarget()

	findings := u.qualify(volumeOf("scratch", lio, 0), lio, lio.Disk(0), 0)
	if len(findings) == 0 || slices.ContainsFunc(findings, func(f finding) bool { return f.Check == "" || f.Verdict != "passed" }) {
		t.Fatalf("want LIO to pass every check, but got %+v", findings)
	}
	u.checkFree(lio.Disk(0))

	db := volume{"db", tgt.IQN, tgt.Portals, tgt.LUN}
	findings = u.qualify(db, tgt, tgt.Disk, 1)
	if !slices.ContainsFunc(findings, func(f finding) bool { return f.Verdict == "failed" && f.Detail != "" }) {
		t.Fatalf("want tgt to fail a check, with the reason, but got %+v", findings)
	}

	content := tgt.Disk.Checksum()
	refused(t, u.tryAttach(db, exclusive...), "Unsupported")
	u.WaitClean(tgt)
	equal(t, "the LUN's content", tgt.Disk.Checksum(), content)
	// tgt shows its reservations only to an initiator.
	contains(t, "what other software finds", u.Shell(`sg_persist --read-keys "$1"; sg_persist --read-reservation "$1"`, u.diskByHand(db)),
		"NO registered reservation keys", "NO reservation held")
}

// targetcli puts all of a target's portals in one group, where LIO tells hosts apart by their initiator names alone.
func TestQualifyPlaysTheSecondHostUnderAnotherNameOnOnePortalGroup(t *testing.T) {
	s, u := begin(t)
	inOneGroup := func(initiators []string) (*lab.Target, volume) {
		target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, Initiators: initiators})
		target.AddToGroupOf(lab.Portal1, lab.Portal2)
		return target, volumeOf("scratch", target, 0).via(lab.Portal1, lab.Portal2)
	}
	notPassed := func(findings []finding) []finding {
		return slices.DeleteFunc(findings, func(f finding) bool { return f.Verdict == "passed" })
	}

	target, scratch := inOneGroup(nil)
	skipped := notPassed(u.qualify(scratch, target, target.Disk(0), 1))
	if len(skipped) != 2 || skipped[0].Verdict != "skipped" || skipped[1].Verdict != "skipped" {
		t.Fatalf("want two checks skipped while the array admits one name, but got %+v", skipped)
	}
	u.checkFree(target.Disk(0))

	advised := regexp.MustCompile(`iqn\.\S+`).FindString(skipped[0].Detail)
	own := u.Shell(`sed -n 's/^InitiatorName=//p' /etc/iscsi/initiatorname.iscsi`)
	target, scratch = inOneGroup([]string{own, advised})
	equal(t, "checks that did not pass", notPassed(u.qualify(scratch, target, target.Disk(0), 0)), []finding{})
	u.checkFree(target.Disk(0))
}
