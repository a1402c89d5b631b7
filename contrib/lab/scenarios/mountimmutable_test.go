//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// underMount runs a command on what lies under a mount. The unmount is in a private mount namespace.
func (u user) underMount(directory, command string) lab.Result {
	u.t.Helper()
	return u.Run("unshare", "--mount", "sh", "-c", `umount --lazy --no-mtab "$0" 2>/dev/null; `+command+` "$0"`, directory)
}

// checkRefusesWrites proves that root cannot write to a directory while its volume is not mounted.
func (u user) checkRefusesWrites(directory string) {
	u.t.Helper()
	r := u.underMount(directory, "mktemp -p")
	if r.Code == 0 || !strings.Contains(r.Stderr, "Operation not permitted") {
		u.t.Fatalf("the bare directory takes writes: %v", r)
	}
}

// checkOrdinary proves that a directory is empty and can be removed.
func (u user) checkOrdinary(directory string) {
	u.t.Helper()
	u.Must("rmdir", directory)
}

// addUnit installs a service until the end of the scene.
func (u user) addUnit(name, text string) {
	u.t.Helper()
	u.scene.Defer(func() { u.Must("systemctl", "daemon-reload") })
	u.WriteFile("/etc/systemd/system/"+name, text, 0o644)
	u.scene.Defer(func() { u.Shell(`systemctl disable --now "$1"; systemctl reset-failed`, name) })
	u.Must("systemctl", "daemon-reload")
}

// fileWriter makes one file after another in $0 and holds nothing open in between.
// It prints the name of each file that was acknowledged, and "refused" for each that was not.
const fileWriter = `for n in $(seq 9999); do
	if (echo $n >"$0/file$n" && sync "$0/file$n") 2>/dev/null; then echo file$n; else echo refused; fi
	sleep 1
done`

func TestRestartOfOpenISCSIPutsNoFileOnTheRootDisk(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, _ := array.blank("db", "ext4")
	u.attach(db, "--directory", data, "--format")
	s.Defer(func() { u.Must("systemctl", "stop", "open-iscsi") })
	u.Shell(`systemctl start open-iscsi; systemctl is-active open-iscsi`)
	writer := u.Start("sh", "-c", fileWriter, data)
	writer.WaitForOutput("file1\n")

	// The unit's unmount fails if it happens to meet a write.
	s.Until("a restart to unmount the volume", func() bool {
		u.restart("open-iscsi")
		return strings.Contains(u.Journal("--unit=lund"), "someone has unmounted it")
	})

	u.waitMount("db", "mounted")
	s.Until("the writer to go on", func() bool { return !strings.HasSuffix(writer.Peek().Stdout, "refused\n") })
	report := writer.Stop(syscall.SIGKILL).Stdout
	contains(t, "the writer's report", report, "refused")
	contains(t, "the volume", u.Must("ls", data), strings.Fields(strings.ReplaceAll(report, "refused", ""))...)
	u.unmount(data)
	u.checkOrdinary(data)
}

// slowStopper writes its last file well after its stop has begun, and holds nothing open until then.
const slowStopper = `[Unit]
Requires=lund-volume@db.service
After=lund-volume@db.service

[Service]
ExecStart=sleep infinity
ExecStop=sh -c 'sleep 15; echo final-state >%s/final'

[Install]
WantedBy=multi-user.target
`

func TestSlowServiceKeepsItsVolumeAtShutdownAndTheBareDirectoryTakesNoWrites(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	array, data, dormantData := newShelf(s), u.newPlace(), u.newPlace()
	db, disk := array.blank("db", "ext4")
	dormant, _ := array.used("dormant", "ext4")
	u.attach(db, "--directory", data, "--format", "--persistent")
	u.attach(dormant, "--directory", dormantData)
	u.addUnit("slow.service", fmt.Sprintf(slowStopper, data))
	u.Shell("systemctl start blk-availability; systemctl enable --now slow")

	host.PowerOff()

	checkSound(t, s, disk, "ext4")
	equal(t, "the last file on the array", s.Host.Must("debugfs", "-R", "cat final", disk.File), "final-state")

	stopPortals(array.Target)
	host.Boot()

	u.checkRefusesWrites(data)
	s.Until("the volumes to be listed", func() bool { return u.Run("lunctl", "status", "dormant", "--json").Code == 0 })
	u.waitMount("dormant", "dormant")
	u.checkRefusesWrites(dormantData)
	u.detach("dormant")
	u.checkOrdinary(dormantData)

	startPortals(array.Target)

	s.Until("the service to start", func() bool { return u.unitState("slow") == "active" })
	equal(t, "the last file", u.ReadFile(data+"/final"), "final-state\n")
}

// scribe writes a file as it starts and another as it stops.
const scribe = `[Unit]
Requires=lund-volume@my-db.service
After=lund-volume@my-db.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=touch %[1]s/started
ExecStop=-sh -c 'sleep 2; touch %[1]s/stopped'
`

func TestServiceDoesNotRunWithoutItsMount(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, _ := array.blank("my-db", "ext4")
	u.attach(db, "--directory", data, "--format")
	u.addUnit("scribe.service", fmt.Sprintf(scribe, data))
	start := func() lab.Result { return u.Run("sh", "-c", "systemctl reset-failed; systemctl start scribe") }
	checkKeptOff := func(after string) {
		t.Helper()
		equal(t, "the service after "+after, u.unitState("scribe"), "inactive")
		contains(t, "its start after "+after, start().Stderr, "dependency")
		equal(t, "the bare directory after "+after, u.Must("ls", "-A", data), "")
	}
	succeeded(t, start())

	u.unmount(data)

	checkKeptOff("an unmount")
	contains(t, "the unit's journal", u.Journal("--unit=lund-volume@my-db"), "has been unmounted from "+data)

	// An fstab line needs only the device.
	byHand := u.newPlace()
	mountUnit := u.Must("systemd-escape", "--path", "--suffix=mount", byHand)
	uuid := u.Must("blkid", "--probe", "--match-tag=UUID", "--output=value", db.device())
	u.addUnit(mountUnit, fmt.Sprintf(
		"[Unit]\nRequires=lund-volume@my-db.service\nAfter=lund-volume@my-db.service\n[Mount]\nWhat=UUID=%s\nWhere=%s\nOptions=_netdev\n", uuid, byHand))
	u.Must("systemctl", "start", mountUnit)
	u.mount("my-db", data)
	u.unmount(data)
	u.checkMounted(byHand, "ext4")
	u.Must("systemctl", "stop", mountUnit)

	u.mount("my-db", data)
	succeeded(t, start())

	u.detach("my-db", "--force")

	checkKeptOff("a detach")
	u.checkOrdinary(data)
}

func TestMountPointIsImmutableOnlyWhileLundWantsIt(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	db, _ := array.used("db", "ext4")
	raw, _ := array.blank("raw", "ext4")
	owned, immutable, covered, late, file := place+"/owned", place+"/immutable", place+"/covered", place+"/late", place+"/raw"
	u.Shell(`mkdir "$1" "$2"; chown nobody "$1"; chattr +i "$2"`, owned, immutable)
	s.Defer(func() { u.underMount(immutable, "chattr -i") })
	u.attach(db)
	for _, directory := range []string{owned, immutable, covered} {
		u.mount("db", directory)
		u.checkRefusesWrites(directory)
	}
	u.attach(raw, "--directory", file, "--block")
	contains(t, "a write to the bare file", u.underMount(file, "truncate --size=1").Stderr, "Operation not permitted")

	// A mount that an earlier release made has no attribute under it.
	succeeded(t, u.underMount(covered, "chattr -i"))
	u.restart("lund")
	u.checkRefusesWrites(covered)
	u.writeNote(covered)

	// This volume's LUN does not exist, so it is never mounted.
	u.WriteFile("/etc/lund/volumes.d/late.toml", fmt.Sprintf("target = %q\nportals = [%q]\nlun = 9\ndirectory = %q\n", db.target, lab.Portal1, late), 0o644)
	u.restart("lund")
	u.checkRefusesWrites(late)
	u.detach("late")
	u.checkOrdinary(late)

	for _, directory := range []string{owned, immutable, covered, file} {
		u.unmount(directory)
	}
	u.checkOrdinary(owned)
	u.checkOrdinary(covered)
	u.Must("rm", file)
	u.checkRefusesWrites(immutable)
}

func TestRemovingThePackageLeavesOrdinaryDirectories(t *testing.T) {
	s, _ := begin(t)
	u := user{s.FreshHost().Host, t, s}
	array, data := newShelf(s), u.newPlace()
	db, _ := array.used("db", "ext4")
	for _, f := range []family{
		{pattern: "lund_*.deb", install: `dpkg --install "$1"`, remove: "dpkg --purge lund"},
		{pattern: "lund-[0-9]*.rpm", install: `rpm --nodeps --install "$1"`, remove: "rpm --erase lund"},
	} {
		u.Shell(f.install, u.receive(checkout(t), "dist", f.pattern))
		u.attach(db, "--directory", data)
		u.checkRefusesWrites(data)

		u.Shell(f.remove)

		u.checkNote(data)
		succeeded(t, u.underMount(data, "touch"))
		equal(t, "the markers", u.Glob("/var/lib/lund/sealed"), nil)
	}
}
