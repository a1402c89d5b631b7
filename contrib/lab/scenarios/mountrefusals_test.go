//go:build lab

package scenarios

import (
	"fmt"
	"testing"
)

func TestMountHidesNothingByAccident(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	db, disk := array.used("db", "ext4")
	u.attach(db)
	u.Shell(`cd "$1"; mkdir empty full; echo mine >full/file; ln -s empty link`, place)
	sum := disk.Checksum()

	// Without --nonempty, so that a second guard stands behind the one that is tried.
	for _, system := range []string{"/", "/etc", "/usr", "/var/lib", "/var/lib/lund", "//etc/./"} {
		refused(t, u.tryMount("db", system), "InvalidArgs", "system")
	}
	refused(t, u.tryMount("db", place+"/full"), "Conflict", "not empty")
	refused(t, u.tryMount("db", place+"/full/file"), "InvalidArgs", "not a directory")
	refused(t, u.tryMount("db", place+"/link"), "InvalidArgs", "symbolic link")
	refused(t, u.tryMount("db", place+"/link/below"), "InvalidArgs", "symbolic link")
	refused(t, u.tryMount("stranger", place+"/empty"), "NotFound")

	equal(t, "the mounts", u.mounts("db"), []mountStatus{})
	equal(t, "what is behind the link", u.Must("ls", "-A", place+"/empty"), "")
	equal(t, "the disk's checksum", disk.Checksum(), sum)

	u.mount("db", place+"/full", "--nonempty")
	u.checkNote(place + "/full")
	u.unmount(place + "/full")
	equal(t, "the file that was hidden", u.ReadFile(place+"/full/file"), "mine\n")

	// Someone else's mount is neither covered nor removed.
	s.Defer(func() { u.Must("umount", place+"/empty") })
	u.Must("mount", "--types", "tmpfs", "theirs", place+"/empty")
	refused(t, u.tryMount("db", place+"/empty"), "Conflict", "theirs")
	refused(t, u.Run("lunctl", "unmount", place+"/empty"), "Conflict", "theirs")
	u.checkMounted(place+"/empty", "tmpfs")
}

func TestBadMountOptionChangesNothing(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, disk := array.used("db", "ext4")
	u.attach(db)
	sum := disk.Checksum()

	for _, option := range []string{"bind", "noatime,remount", "source=" + data, "journal_path=" + data, "X-mount.subdir=a", "noatime --bind", "no_such_option"} {
		refused(t, u.tryMount("db", data, "-o", option), "InvalidArgs", "options")
		equal(t, "the disk's checksum after "+option, disk.Checksum(), sum)
	}
	equal(t, "the mounts", u.mounts("db"), []mountStatus{})
}

func TestMountingNeedsAPermissionOfItsOwn(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, _ := array.used("db", "ext4")
	s.Defer(func() { u.restart("polkit") })
	allowOnly := func(action string) {
		u.WriteFile("/etc/polkit-1/rules.d/10-lab.rules", fmt.Sprintf(`polkit.addRule(function(action, subject) {
			if (action.id == "org.lund.iscsi1.%s" && subject.user == "nobody") return polkit.Result.YES;
		});`, action), 0o644)
		u.restart("polkit")
	}

	allowOnly("attach")
	refused(t, u.asNobody(db.attachCommand("--directory", data)...), "AccessDenied")
	u.CheckClean(array)
	succeeded(t, u.asNobody(db.attachCommand()...))
	refused(t, u.asNobody(mountCommand("db", data)...), "AccessDenied")
	u.mount("db", data)
	refused(t, u.asNobody("lunctl", "unmount", data), "AccessDenied")
	u.checkNote(data)

	allowOnly("mount")
	succeeded(t, u.asNobody("lunctl", "unmount", data))
	equal(t, "the mounts", u.hostMounts(data), nil)
	refused(t, u.asNobody(db.attachCommand("--directory", data)...), "AccessDenied")
	succeeded(t, u.asNobody(mountCommand("db", data)...))
	u.checkNote(data)
}
