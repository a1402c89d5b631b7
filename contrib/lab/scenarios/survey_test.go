//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/lund-storage/lund/contrib/lab"
)

type offeredLUN struct {
	LUN                                                   int
	Size                                                  int64
	Parked                                                bool
	WWID, Vendor, Model, Content, Holder, Volume, Problem string
}

type offeredTarget struct {
	Target string
	LUNs   []offeredLUN
	Error  *failure
}

// offered returns what discover --luns says of each target.
func (u user) offered(portal string, flags ...string) map[string]offeredTarget {
	u.t.Helper()
	var targets []offeredTarget
	decode(u.t, u.Must(slices.Concat([]string{"lunctl", "discover", portal, "--luns", "--json"}, flags)...), &targets)
	byName := map[string]offeredTarget{}
	for _, target := range targets {
		byName[target.Target] = target
	}
	return byName
}

func TestDiscoverListsTheLUNsAndLeavesNoTrace(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{1, 2, 3, 4, 5, 7, 300}})
	secret := lab.CHAP{User: "other", Secret: "not-for-this-host"}
	locked := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, CHAP: secret})
	fillDisk(s, target.Disk(2), "ext4")
	u.Shell(`printf key | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$1" -
		echo type=83 | sfdisk --quiet "$2"`, target.Disk(3).File, target.Disk(5).File)
	parked, db := volumeOf("parked", target, 4), volumeOf("db", target, 7)
	u.Shell(`vgcreate guest "$1"; lvcreate --activate n --zero n --size 8M --name root guest`, u.attach(parked))
	u.detach("parked")
	u.attach(parked, exclusive...)
	u.detach("parked")
	writer := u.StartWriter(u.attachWhole(db, exclusive...))
	idle := []*lab.Disk{target.Disk(1), target.Disk(2), target.Disk(3), target.Disk(4), target.Disk(5), target.Disk(300)}
	checkUntouched := u.snapshot(idle...)
	traces := func() []string {
		return append(u.Leftovers(nil), u.Shell(`udevadm settle; dmsetup ls; ls /dev/disk/by-id; cat /etc/multipath/wwids; lunctl leaks`))
	}
	before := traces()
	events := u.Start("udevadm", "monitor", "--kernel", "--subsystem-match=block")
	events.WaitForOutput("KERNEL")

	offers := u.offered(lab.Portal1)

	var contents []string
	for _, lun := range offers[target.IQN].LUNs {
		contents = append(contents, fmt.Sprint(lun.LUN, " ", lun.Content, " ", lun.Volume, lun.Problem))
		disk := target.Disk(lun.LUN)
		equal(t, "the LUN", []any{lun.WWID, lun.Size, lun.Vendor, lun.Model != ""}, []any{disk.WWID, disk.Size, "LIO-ORG", true})
		equal(t, fmt.Sprint("whether LUN ", lun.LUN, " is reserved"), lun.Holder != "", lun.LUN == 4 || lun.LUN == 7)
		equal(t, fmt.Sprint("whether LUN ", lun.LUN, " is parked"), lun.Parked, lun.LUN == 4)
	}
	equal(t, "the LUNs", contents, []string{"1 blank ", "2 ext4 ", "3 luks ", "4 lvm ", "5 partitions ", "7 data db", "300 blank "})
	contains(t, "the holder", offers[target.IQN].LUNs[5].Holder, "this host")
	equal(t, "why the other target is not listed", offers[locked.IQN].Error.Kind, "AuthenticationFailed")
	equal(t, "what is on the host", traces(), before)
	equal(t, "whether a map or a logical volume came up meanwhile", strings.Contains(events.Stop(syscall.SIGTERM).Stdout, " add      /devices/virtual"), false)
	checkUntouched()

	offers = u.offered(lab.Portal1, "--target", locked.IQN, "--chap-user", secret.User, "--chap-secret-file", u.secretFile("other", secret.Secret))
	equal(t, "the WWID behind CHAP", offers[locked.IQN].LUNs[0].WWID, locked.Disk(0).WWID)
	u.checkFitsTheTerminal("lunctl discover " + lab.Portal1 + " --luns")
	refused(t, u.tryAttach(volumeOf("typo", target, 6)), "NoSuchLun", "the LUNs that exist are 1-5, 7, 300")
	equal(t, "the health of the volume", u.status("db").summary(), "healthy 2/2")
	writer.Finish()
	u.detach("db")
	u.WaitClean(target)
	u.WaitClean(locked)
}

func TestDiscoverListsTheLUNsOfTgtWithoutItsController(t *testing.T) {
	s, u := begin(t)
	target := s.NewTgtTarget()
	high := target.AddLUN(300)

	luns := u.offered(target.Portals[0])[target.IQN].LUNs

	equal(t, "how many LUNs there are", len(luns), 2)
	equal(t, "the LUNs", []any{luns[0].LUN, luns[0].WWID, luns[1].LUN, luns[1].WWID}, []any{target.LUN, target.Disk.WWID, 300, high.WWID})
	equal(t, "what is unknown of them", luns[0].Problem+luns[1].Problem, "")
	u.CheckClean(target)
}

func TestDiscoverListsTheLUNsOfThePortalThatItWasGiven(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 2}})
	first, second := s.NewDisk(lab.DiskSpec{}), s.NewDisk(lab.DiskSpec{})
	target.MapByPortal(1, map[string]*lab.Disk{lab.Portal1: first, lab.Portal2: second})
	u.attach(volumeOf("first", target, 1).via(lab.Portal1))
	shared := u.StartWriter(u.attach(volumeOf("shared", target, 2).via(lab.Portal1)))
	fenced := u.StartWriter(u.attach(volumeOf("fenced", target, 0).via(lab.Portal1), exclusive...))
	events := u.Start("udevadm", "monitor", "--kernel", "--subsystem-match=scsi_disk")
	events.WaitForOutput("KERNEL")

	const notRead = " it may be an exclusive volume that this host has through another portal; ask at that portal"
	var listed []string
	for _, lun := range u.offered(lab.Portal2)[target.IQN].LUNs {
		listed = append(listed, lun.WWID+" "+lun.Volume+lun.Problem)
	}

	equal(t, "the LUNs", listed, []string{notRead, second.WWID + " ", target.Disk(2).WWID + " shared"})
	scanned := events.Stop(syscall.SIGTERM).Stdout
	equal(t, "whether LUNs 2 and 0 got a disk", []bool{strings.Contains(scanned, ":0:0:2 "), strings.Contains(scanned, ":0:0:0 ")}, []bool{true, false})
	target.Disk(2).CheckWrites(shared.Finish())
	target.Disk(0).CheckWrites(fenced.Finish())
	u.Must("lunctl", "detach", "--all")
	u.WaitClean(target)
}

func TestAListOfLUNsThatACrashCutShortLeavesNothing(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	fillDisk(s, target.Disk(0), "ext4")
	runs := u.watchProgram("blkid", "exec sleep infinity")
	listing := u.Start("lunctl", "discover", lab.Portal1, "--luns")
	s.Until("lund to read the disk", func() bool { return runs() > 0 })
	equal(t, "the disks of the survey", len(u.Sessions(target.IQN)[0].Disks), 1)

	u.Must("systemctl", "kill", "--signal=KILL", "lund")

	equal(t, "lunctl's status", listing.Wait().Code, 1)
	u.WaitClean(target)
}

// checkFitsTheTerminal runs a command on a terminal of 80 columns, and logs what a person would see.
func (u user) checkFitsTheTerminal(command string) {
	u.t.Helper()
	r := u.onTerminal("NO_COLOR=1 " + command)
	succeeded(u.t, r)
	u.t.Log("\n" + r.Stdout)
	for line := range strings.SplitSeq(r.Stdout, "\r\n") {
		if utf8.RuneCountInString(line) > 80 {
			u.t.Errorf("the line %q is too long", line)
		}
	}
}
