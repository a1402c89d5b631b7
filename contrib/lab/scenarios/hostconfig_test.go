//go:build lab

package scenarios

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// configureMultipath gives multipathd a configuration until the end of the scene.
func (u user) configureMultipath(text string) {
	u.t.Helper()
	u.scene.Defer(func() { u.restart("multipathd") })
	u.WriteFile("/etc/multipath.conf", text, 0o644)
	u.restart("multipathd")
}

func TestTheAdviceForADevnodeBlacklistWorks(t *testing.T) {
	const blacklist = "blacklist {\n\tdevnode \"^sd[a-z0-9]+\"\n}\n"
	s, u := begin(t)
	u.configureMultipath(blacklist)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)

	r := u.tryAttach(db)
	refused(t, r, "Unsupported", `devnode "^sd[a-z0-9]+"`)
	u.CheckClean(target)

	advised := regexp.MustCompile(`add (.*) to blacklist_exceptions`).FindStringSubmatch(r.Stderr)
	u.configureMultipath(blacklist + "blacklist_exceptions {\n\t" + advised[1] + "\n}\n")
	u.attachWhole(db)
	u.proveAndDetach(db, target)
}

func TestAnotherUIDAttributeIsRefusedByName(t *testing.T) {
	s, u := begin(t)
	u.configureMultipath("overrides {\n\tuid_attribute ID_WWN\n}\n")
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)

	refused(t, u.tryAttach(db), "Unsupported", "uid_attribute")
	u.WaitClean(target)
	equal(t, "maps under any name", len(u.Maps()), 0)

	u.configureMultipath("devices {\n\tdevice {\n\t\tvendor OTHER\n\t\tproduct .*\n\t\tuid_attribute ID_WWN\n\t}\n}\n")
	u.attachWhole(db)
	u.proveAndDetach(db, target)
}

// This is the file that Red Hat's mpathconf --enable writes.
func TestAVolumesLifeWithFriendlyNames(t *testing.T) {
	s, u := begin(t)
	u.configureMultipath("defaults {\n\tuser_friendly_names yes\n\tfind_multipaths yes\n}\n")
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1}})
	db, single := volumeOf("db", target, 0), volumeOf("single", target, 1).via(lab.Portal1)
	writer := u.StartWriter(u.attachWhole(db, "--exclusive"))
	u.attachWhole(single)
	contains(t, "the maps", u.Must("dmsetup", "ls", "--target", "multipath"), "mpath")

	u.Must("iscsiadm", "-m", "session", "-r", strconv.Itoa(u.SessionIDs(target.IQN)[0]), "--logout")
	s.Until("three sessions again", func() bool { return len(u.SessionIDs(target.IQN)) == 3 })
	u.waitHealthy("db")
	target.Disk(0).Resize(64 << 20)
	equal(t, "the size", u.number("lunctl", "resize", "db"), 64<<20)

	writer.Finish()
	u.waitHealthy("single")
	u.CheckIO(single.device(), target.Disk(1))
	u.detach("single")
	u.proveAndDetach(db, target)
}
