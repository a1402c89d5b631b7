//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// attachByHand logs in to every portal as an administrator would, and returns the map of LUN 0.
func (u user) attachByHand(target *lab.Target, chap lab.CHAP) string {
	u.t.Helper()
	u.Shell(`iscsiadm -m discovery -t sendtargets -p "$2"
		[ -z "$3" ] || iscsiadm -m node -T "$1" -o update -n node.session.auth.authmethod -v CHAP \
			-n node.session.auth.username -v "$3" -n node.session.auth.password -v "$4"
		iscsiadm -m node -T "$1" --login`, target.IQN, target.Portals[0], chap.User, chap.Secret)
	equal(u.t, "the sessions", u.sessionPortals(target.IQN), target.Portals)
	wwid := target.Disk(0).WWID
	u.scene.Until("every disk", func() bool {
		return !slices.ContainsFunc(u.Sessions(target.IQN), func(s lab.Session) bool { return s.Disks[0] == "" })
	})
	u.Shell(`udevadm settle; multipath -a "$1"; multipathd add map "$1"; udevadm settle`, wwid)
	return u.Maps()[wwid].Device
}

// detachAdopted also removes the records that attachByHand has made.
func (u user) detachAdopted(name string, target *lab.Target) {
	u.t.Helper()
	u.detach(name)
	u.Must(removeCommand(u.leaks("node")...)...)
	u.Shell(`rm -r "$1"/send_targets/*`, u.ISCSIDatabase())
	u.CheckClean(target)
}

type leak struct{ ID, Kind, Target string }

func (u user) leaks(kinds string) (ids []string) {
	u.t.Helper()
	var all []leak
	var got []string
	decode(u.t, u.Must("lunctl", "leaks", "--json"), &all)
	for _, l := range all {
		ids, got = append(ids, l.ID), append(got, l.Kind)
	}
	equal(u.t, fmt.Sprint("the kinds of ", ids), strings.Join(got, " "), kinds)
	return ids
}

func removeCommand(ids ...string) []string {
	return append([]string{"lunctl", "leaks", "--remove"}, ids...)
}

func TestAdoptionUnderIO(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "host", Secret: "an-adopted-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, CHAP: chap})
	device := u.attachByHand(target, chap)
	sessions := u.SessionIDs(target.IQN)
	writer := u.StartWriter(device)
	reloads := strings.Count(u.Journal("--unit=multipathd"), ": reload [")

	equal(t, "what adopt prints", u.Must("lunctl", "adopt", "db", device, "--ride-out", "forever"), "/dev/lund/db")

	equal(t, "the volume", u.status("db").summary(), "healthy 2/2")
	equal(t, "its device", u.Must("realpath", "/dev/lund/db"), device)
	equal(t, "its sessions", u.SessionIDs(target.IQN), sessions)
	refused(t, u.Run("lunctl", "adopt", "again", target.Disk(0).WWID), "Conflict", `"db"`)
	refused(t, u.Run("lunctl", "adopt", "root", "/dev/vda"), "NotFound", "/dev/vda")
	u.waitRideOut("db", "forever")
	equal(t, "reloads of the map, each of which would pause I/O", strings.Count(u.Journal("--unit=multipathd"), ": reload ["), reloads)

	u.Must("iscsiadm", "-m", "session", "--logout", "-r", fmt.Sprint(sessions[0]))
	s.Until("a login with the adopted secret", func() bool { return len(u.Sessions(target.IQN)) == 2 })
	u.waitFor("db", "healthy 2/2")
	writer.Finish()
	if strings.Contains(u.Journal("--unit=lund")+u.Must("lunctl", "status", "db", "--json"), chap.Secret) {
		t.Fatal("the secret is out")
	}
	u.detach("db")
	u.Must(removeCommand(u.leaks("node node")...)...)
	u.Shell(`rm -r "$1"/send_targets/*`, u.ISCSIDatabase())
	u.CheckClean(target)
}

func TestAdoptionKeepsAMapsLongerQueueing(t *testing.T) {
	for noPathRetry, want := range map[string]string{"queue": "forever", "720": "3600s", "2": "120s"} {
		t.Run(noPathRetry, func(t *testing.T) {
			s, u := begin(t)
			target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
			u.configureMultipath("overrides {\n\tno_path_retry " + noPathRetry + "\n}\n")
			device := u.attachByHand(target, lab.CHAP{})

			u.Must("lunctl", "adopt", "db", device)

			u.waitRideOut("db", want)
			u.detachAdopted("db", target)
		})
	}
}

func TestAdoptionOfAMountedPlainDisk(t *testing.T) {
	s, u := begin(t)
	target, place := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}}), u.newPlace()
	fillDisk(s, target.Disk(0), "ext4")
	disk := u.diskByHand(volumeOf("db", target, 0))
	u.Must("mount", disk, place)

	u.Must("lunctl", "adopt", "db", disk)

	equal(t, "the volume", u.status("db").summary(), "healthy 1/1")
	equal(t, "its device", u.Must("realpath", "/dev/lund/db"), disk)
	refused(t, u.Run("lunctl", "detach", "db"), "Busy", place)
	u.Must("umount", place)
	u.detach("db")
	u.Must(removeCommand(u.leaks("node")...)...)
	u.CheckClean(target)
}

func TestLeaksAreListedAndOnlyTheNamedAndIdleAreRemoved(t *testing.T) {
	s, u := begin(t)
	two := []string{lab.Portal1, lab.Portal2}
	forgotten := s.NewTarget(lab.TargetSpec{Portals: two})
	device := u.attachByHand(forgotten, lab.CHAP{})
	owned := s.NewTarget(lab.TargetSpec{Portals: two})
	db := volumeOf("db", owned, 0)
	u.attachWhole(db)

	ids := u.leaks("map disk disk session session node node")
	t.Log(u.Must("lunctl", "leaks"))
	writer := u.StartWriter(device)
	u.leaks("")
	refused(t, u.Run(removeCommand(ids...)...), "Busy", "process", "nothing was removed")
	refused(t, u.Run(removeCommand(fmt.Sprint("session:", u.SessionIDs(owned.IQN)[0]))...), "Busy", `volume "db"`)
	refused(t, u.Exec(lab.Command{Args: removeCommand(ids...), Unprivileged: true}), "AccessDenied")
	writer.Finish()

	u.Must(removeCommand(ids[3])...)
	u.leaks("map disk session node node")
	u.Must(removeCommand(ids...)...)

	u.leaks("")
	discovered := u.Shell(`ls "$1"/send_targets/*; rm -r "$1"/send_targets/*`, u.ISCSIDatabase())
	equal(t, "what discovery has left", discovered, "st_config")
	u.CheckClean(forgotten)
	u.proveAndDetach(db, owned)
}

func TestDiskInHiddenUseIsNoLeak(t *testing.T) {
	s, u := begin(t)
	target, place := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}}), u.newPlace()
	fillDisk(s, target.Disk(0), "ext4")
	u.Must("mount", u.diskByHand(volumeOf("db", target, 0)), place)
	holder := u.occupy(place)
	u.Must("umount", "--lazy", place)

	u.leaks("")

	holder.Stop(syscall.SIGKILL)
	s.Until("the filesystem to end", func() bool { return strings.Contains(u.Must("lunctl", "leaks"), "disk:") })
	ids := u.leaks("disk session node")
	emulator := u.Start("sh", "-c", `exec 3<"/dev/$(ls /sys/block/"$0"/device/scsi_generic)"; echo open; exec sleep infinity`, strings.TrimPrefix(ids[0], "disk:"))
	emulator.WaitForOutput("open")
	refused(t, u.Run(removeCommand(ids...)...), "Busy", "process")
	emulator.Stop(syscall.SIGKILL)
	u.Must(removeCommand(ids...)...)
	equal(t, "what open-iscsi has left", u.Glob(u.ISCSIDatabase()+"/static/*"), nil)
	u.CheckClean(target)
}
