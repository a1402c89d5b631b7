//go:build lab

package scenarios

import (
	"slices"
	"strconv"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestUnmountRefusesWhatWouldLeaveAMount(t *testing.T) {
	s, u := begin(t)
	db, _ := newShelf(s).used("db", "ext4")
	place := u.newPlace()
	u.attach(db, "--directory", place+"/db")
	u.Shell(`cd "$1"; ln -s db link; ln -s . above; mkdir own; mount -t ext4 "$2" own`, place, db.device())
	s.Defer(func() { u.Run("umount", place+"/own") })

	refused(t, u.Run("lunctl", "unmount", place+"/link"), "InvalidArgs", place+"/db")
	refused(t, u.Run("lunctl", "unmount", place+"/above/db"), "InvalidArgs", place+"/db")
	refused(t, u.Run("lunctl", "unmount", db.device()), "InvalidArgs", "device")
	refused(t, u.Run("lunctl", "unmount", place+"/own"), "Conflict", "umount")
	equal(t, "the status for a volume's name", u.Run("lunctl", "unmount", "db").Code, 2)
	u.checkNote(place + "/db")
	u.checkNote(place + "/own")

	u.Must("umount", place+"/own")
	for _, directory := range []string{"/db", "/db", "/link", "/own", "/absent"} {
		u.unmount(place + directory)
	}
	u.detach("db")
}

// settings are what a repeated attach or an update can change.
type settings struct {
	Persistent, Discover bool
	RideOut              string `json:"ride_out_in_force"`
	Labels               map[string]string
}

func (u user) settings(name string) (s settings) {
	u.t.Helper()
	decode(u.t, u.Must("lunctl", "status", name, "--json"), &s)
	return s
}

func TestARepeatedAttachAppliesWhatItGives(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via(lab.Portal1)
	writer := u.StartWriter(u.attach(db, "--label", "a=b"))

	db = db.via(lab.Portal2, lab.Portal3)
	u.attach(db, "--persistent", "--ride-out", "forever")
	equal(t, "the settings", u.settings("db"), settings{Persistent: true, RideOut: "forever", Labels: map[string]string{"a": "b"}})
	u.waitPortals(target, lab.Portal2, lab.Portal3)
	u.attach(db, "--persistent=false")
	equal(t, "persistent", u.settings("db").Persistent, false)

	refused(t, u.tryAttach(db, "--initiator-name", "iqn.2026-01.org.example:other"), "Conflict", "--initiator-name")
	equal(t, "the status for a second LUN", u.tryAttach(db, "--lun", "1").Code, 2)
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestPortalsInAnUpdateEndDiscovery(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via(lab.Portal1)
	writer := u.StartWriter(u.attachWhole(db, "--discover"))
	contains(t, "the status", u.Must("lunctl", "status", "db"), "3/3 paths", "Discover: yes")

	u.Must("lunctl", "update", "db", "--portal", lab.Portal1, "--portal", lab.Portal2)
	u.waitPortals(target, lab.Portal1, lab.Portal2)
	equal(t, "discover", u.settings("db").Discover, false)

	u.Must("lunctl", "update", "db", "--discover")
	u.waitFor("db", "healthy 3/3")
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestARepeatedMountAppliesItsOptions(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	for fs, options := range map[string]struct{ changeable, fixed string }{
		"ext4": {"commit=9", "data=journal"},
		"xfs":  {"inode32", "logbufs=4"},
	} {
		v, _ := array.used(fs, fs)
		first, second := place+"/"+fs, place+"/"+fs+"-again"
		u.attach(v, "--directory", first, "-o", "noatime,nosuid")
		id := u.checkMounted(first, fs).id

		u.mount(fs, first, "-o", "nodev,suid,"+options.changeable)
		got := u.checkMounted(first, fs, "rw", "noatime", "nodev", options.changeable)
		equal(t, "the mount", got.id, id)
		equal(t, "nosuid is left", slices.Contains(got.options, "nosuid"), false)

		refused(t, u.tryMount(fs, first, "-o", options.fixed), "Conflict", options.fixed)
		refused(t, u.tryMount(fs, second, "-o", options.fixed), "Conflict", options.fixed)
		refused(t, u.tryMount(fs, first, "-o", "nonsense"), "InvalidArgs", "nonsense")

		u.mount(fs, second, "--read-only")
		u.mount(fs, second, "--read-only", "-o", "noexec")
		u.checkMounted(second, fs, "ro", "noexec", "relatime")
		u.checkNote(second)
		u.unmount(second)
		u.unmount(first)
		u.detach(fs)
	}
}

func TestAResizeBeforeTheFirstMountGrowsTheFilesystem(t *testing.T) {
	s, u := begin(t)
	db, disk := newShelf(s).used("db", "ext4")
	disk.Resize(256 << 20)
	place := u.newPlace()
	u.attach(db)

	u.Must("lunctl", "resize", "db")
	u.mount("db", place)

	megabytes, _ := strconv.Atoi(u.Shell(`df -m --output=size "$1" | tail -n 1 | tr -d ' '`, place))
	if megabytes <= 200 {
		t.Fatalf("the filesystem has %d MiB when the mount returns", megabytes)
	}
	u.checkNote(place)
	u.unmount(place)
	u.detach("db")
	checkSound(t, s, disk, "ext4")
}

func TestAReleaseOutlastsItsTimeoutAndACrash(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	u.attach(volumeOf("db", target, 0), "--exclusive")
	u.watchProgram("iscsiadm", `case "$*" in *--logout*) until [ -e /run/may-log-out ]; do sleep 0.2; done; esac`)

	refused(t, u.Run("lunctl", "detach", "db", "--release", "--timeout", "8s"), "Timeout", "keeps trying")
	u.Must("systemctl", "kill", "--signal=KILL", "lund")
	u.WriteFile("/run/may-log-out", "", 0o644)

	s.Until("the LUN to be free", func() bool { return len(target.Disk(0).Reservation().Keys) == 0 })
	u.WaitClean(target)
}
