//go:build lab

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// releasedPackage is where `make package-released` puts the release that these scenarios start from.
const releasedPackage = "build/released/lund.deb"

// beginReleased starts a scene with a user on a second host that runs the released package.
// The main host runs the new one.
func beginReleased(t *testing.T) (*lab.Scene, *lab.SecondHost, user) {
	t.Helper()
	_, err := os.Stat(filepath.Join(checkout(t), releasedPackage))
	if err != nil {
		t.Fatalf("%v; run make package-released", err)
	}
	s, _ := begin(t)
	host := s.FreshHost()
	u := user{host.Host, t, s}
	u.Must("dpkg", "--install", u.receive(checkout(t), releasedPackage))
	return s, host, u
}

// upgrade installs the new package, and proves that its daemon has taken over.
func (u user) upgrade() {
	u.t.Helper()
	running := func() string {
		return u.Must("busctl", "get-property", busName, managerPath, busName+".Manager", "Version")
	}
	before := running()
	u.Must("apt", "install", "--yes", u.receive(checkout(u.t), "dist", "lund_*.deb"))
	after := running()
	installed := strings.TrimPrefix(u.Must("lund", "--version"), "lund ")
	if after == before || after != fmt.Sprintf("s %q", installed) {
		u.t.Fatalf("the daemon went from %s to %s, and the package is %s", before, after, installed)
	}
}

// declareMount writes the file of a declared volume with a mount. lund reads it at its next start or reload.
func (u user) declareMount(v volume, directory string) {
	u.t.Helper()
	text := fmt.Sprintf("target = %q\nportals = [\"%s\"]\nlun = %d\ndirectory = %q\n",
		v.target, strings.Join(v.portals, `", "`), v.lun, directory)
	u.WriteFile("/etc/lund/volumes.d/"+v.name+".toml", text, 0o644)
}

// waitMountedAfterBoot is waitMount for a time at which lund may not have read its volumes yet.
func (u user) waitMountedAfterBoot(name string) {
	u.t.Helper()
	u.scene.Until(name+" to be listed", func() bool { return u.Run("lunctl", "status", name, "--json").Code == 0 })
	u.waitMount(name, "mounted")
}

// startFileWriter starts a writer on a new file in a directory.
func (u user) startFileWriter(directory string) *lab.Writer {
	u.t.Helper()
	u.Must("fallocate", "--length", "1M", directory+"/written")
	return u.StartWriter(directory + "/written")
}

// lasting is what an upgrade must not change about a volume.
type lasting struct {
	Target, WWID, Device, State string
	LUN                         int
	Portals                     []string
	Exclusive                   bool
	Labels                      map[string]string
}

func (u user) lastingStatuses() map[string]lasting {
	u.t.Helper()
	all := map[string]lasting{}
	for _, s := range u.list() {
		all[s.Name] = lasting{s.Target, s.WWID, s.Device, s.State, s.LUN, s.Portals, s.Exclusive, s.Labels}
	}
	return all
}

func TestUpgradeFromTheReleaseKeepsEveryKindOfVolume(t *testing.T) {
	s, host, u := beginReleased(t)
	portals := []string{lab.Portal1, lab.Portal2}
	chap := lab.CHAP{User: "host", Secret: "a-released-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: portals, LUNs: []int{0, 1, 2, 3}})
	guarded := s.NewTarget(lab.TargetSpec{Portals: portals, LUNs: []int{0, 1}, CHAP: chap})
	target.Map(4, s.NewDisk(lab.DiskSpec{Size: xfsSize}))
	plain, held, parked := volumeOf("plain", target, 0), volumeOf("held", target, 1), volumeOf("parked", target, 2)
	declared, mounted := volumeOf("declared", target, 3), volumeOf("mounted", target, 4)
	secret, dormant := volumeOf("secret", guarded, 0), volumeOf("dormant", guarded, 1)
	credentials := []string{"--chap-user", chap.User, "--chap-secret-file", u.secretFile("chap", chap.Secret)}
	fillDisk(s, target.Disk(declared.lun), "ext4")

	// Only a reboot makes a volume dormant.
	u.attach(dormant, credentials...)
	u.declareMount(declared, "/srv/declared")
	host.Reboot()
	u.waitMountedAfterBoot("declared")
	u.attach(parked, exclusive...)
	u.detach("parked")
	writers := map[*lab.Disk]*lab.Writer{
		target.Disk(plain.lun):   u.StartWriter(u.attach(plain, "--label", "tier=gold")),
		target.Disk(held.lun):    u.StartWriter(u.attach(held, exclusive...)),
		guarded.Disk(secret.lun): u.StartWriter(u.attach(secret, credentials...)),
	}
	u.attach(mounted)
	u.mount("mounted", "/srv/mounted", "--format", "--fs", "xfs")
	fileWriters := []*lab.Writer{u.startFileWriter("/srv/declared"), u.startFileWriter("/srv/mounted")}
	attached := []string{"plain", "held", "secret", "declared", "mounted"}
	for _, name := range attached {
		u.waitFor(name, "healthy 2/2")
	}
	statuses, sessions := u.lastingStatuses(), u.SessionIDs("")
	mounts := [][]hostMount{u.hostMounts("/srv/declared"), u.hostMounts("/srv/mounted")}
	holder, parking := target.Disk(held.lun).Reservation().Holder, target.Disk(parked.lun).Reservation()
	equal(t, "the state of the volume from before the reboot", statuses["dormant"].State, "dormant")
	equal(t, "the keys on the parked LUN", parking.Keys, []lab.Key{parking.Holder})

	u.upgrade()

	for _, name := range attached {
		u.waitFor(name, "healthy 2/2")
	}
	u.waitMount("declared", "mounted")
	u.waitMount("mounted", "mounted")
	equal(t, "the volumes", u.lastingStatuses(), statuses)
	equal(t, "the sessions", u.SessionIDs(""), sessions)
	equal(t, "the udev rules that only the release has", u.Glob("/usr/lib/udev/rules.d/5[49]-lund.rules"), nil)
	u.Must("udevadm", "trigger", "--settle", "--subsystem-match=block") // the new rules meet the release's files in /run
	equal(t, "the mounts", [][]hostMount{u.hostMounts("/srv/declared"), u.hostMounts("/srv/mounted")}, mounts)
	equal(t, "the holder's key", target.Disk(held.lun).Reservation().Holder, holder)
	contains(t, "the holder", u.status("held").Holder, "this host")
	equal(t, "the parked LUN", target.Disk(parked.lun).Reservation(), parking)
	for disk, writer := range writers {
		disk.CheckWrites(writer.Finish())
	}
	for _, writer := range fileWriters {
		writer.Finish()
	}
	u.checkNote("/srv/declared")

	// With no session left to share, the dormant volume logs in with the secret from its record.
	u.detach("secret")
	u.CheckIO(u.attach(dormant), guarded.Disk(dormant.lun))
	u.promptly(parked.attachCommand(exclusive...))
	u.CheckIO(parked.device(), target.Disk(parked.lun))

	u.unmount("/srv/declared")
	u.unmount("/srv/mounted")
	for _, name := range []string{"plain", "held", "parked", "declared", "mounted", "dormant"} {
		u.detach(name)
	}
	u.CheckClean(target)
	u.CheckClean(guarded)
	checkSound(t, s, target.Disk(declared.lun), "ext4")
	checkSound(t, s, target.Disk(mounted.lun), "xfs")
}

// The release kept no record of which mark on the disk is its own, so the upgrade has to take note of that.
func TestUpgradedMountsComeBackAfterAPowerLoss(t *testing.T) {
	s, host, u := beginReleased(t)
	target := newShelf(s)
	disks := map[string]*lab.Disk{}
	for _, fs := range []string{"ext4", "xfs"} {
		v, disk := target.used(fs, fs)
		disks[fs] = disk
		u.declareMount(v, "/srv/"+fs)
	}
	u.Must("systemctl", "reload", "lund")
	for fs := range disks {
		u.waitMountedAfterBoot(fs)
		u.Shell(`echo released >"$1/written"; sync "$1/written"`, "/srv/"+fs)
	}
	u.upgrade()
	for fs := range disks {
		u.waitHealthy(fs)
		u.waitMount(fs, "mounted")
	}
	u.Must("sync")

	host.PowerLoss()
	host.Boot()

	for fs, disk := range disks {
		u.waitMountedAfterBoot(fs)
		equal(t, "the file on "+fs, u.ReadFile("/srv/"+fs+"/written"), "released\n")
		u.unmount("/srv/" + fs)
		u.detach(fs)
		checkSound(t, s, disk, fs)
	}
	u.CheckClean(target)
}

// On tgt the release attached LUN 44 for LUN 300. The data is on that disk, so the volume must keep it.
func TestUpgradedVolumeKeepsTheDiskOfAnotherLUNAndSaysSo(t *testing.T) {
	s, _, u := beginReleased(t)
	tgt := s.NewTgtTarget()
	low := tgt.AddLUN(44)
	tgt.AddLUN(300)
	db := volume{"db", tgt.IQN, tgt.Portals[:2], 300}
	writer := u.StartWriter(u.attachWhole(db))
	equal(t, "the disk that the release attached", u.status("db").WWID, low.WWID)

	u.upgrade()

	u.waitFor("db", "degraded 2/2")
	contains(t, "the reason", u.status("db").Reason, "does not list LUN 300")
	contains(t, "the reason", u.status("db").Reason, "probably LUN 44")
	writer.Finish()

	// Repair finds the same disk again.
	old := u.Sessions(tgt.IQN)[0].ID
	u.Must("iscsiadm", "--mode", "session", "--sid", fmt.Sprint(old), "--logout")
	u.waitWhole(db, low)
	u.CheckIO(db.device(), low)
	u.detach("db")
	u.CheckClean(tgt)
}
