//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// counter is a service on the volume "db". It adds a line to a file, prints that number once it is on the disk, and ends at the first error.
const counter = `[Unit]
Requires=lund-volume@db.service
After=lund-volume@db.service

[Service]
WorkingDirectory=%s
ExecStart=sh -ec 'touch count; n=$$(wc -l <count); while n=$$((n + 1)); do echo $$n >>count; sync count; echo $$n; sleep 0.2; done'
StandardOutput=append:/run/counted
`

// outlastRideOut keeps the array away until the counter has failed, and then until meanwhile has returned.
// It returns the last number that the counter was promised is on the disk.
func (u user) outlastRideOut(target *lab.Target, meanwhile func()) int64 {
	u.t.Helper()
	u.waitCounted(0)
	stopPortals(target)
	u.waitUnit("counter", "failed")
	meanwhile()
	promised := u.number("sh", "-c", "grep -x '[0-9]*' /run/counted | tail -n 1; : >/run/counted")
	startPortals(target)
	return promised
}

func (u user) killing(directory string) func() {
	return func() { u.KillFilesystem(directory) }
}

func (u user) waitCounted(beyond int64) {
	u.t.Helper()
	u.scene.Until("the counter to count", func() bool { return u.Run("grep", "-qx", "[0-9][0-9]*", "/run/counted").Code == 0 })
	resumed := u.number("grep", "--max-count=1", "-x", "[0-9][0-9]*", "/run/counted")
	if resumed <= beyond {
		u.t.Fatalf("the counter had reached %d, but went on with %d", beyond, resumed)
	}
}

func (u user) startCounter(directory string) {
	u.t.Helper()
	u.WriteFile("/run/counted", "", 0o644)
	u.addUnit("counter.service", fmt.Sprintf(counter, directory))
	u.Must("systemctl", "start", "counter")
}

func TestAServiceRunsAgainAfterALongOutageWithNoHumanStep(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, disk := array.blank("db", "ext4")
	place := u.newPlace()
	u.attach(db, "--exclusive", "--directory", place, "--format", "--ride-out", "5s", "--auto-recover")
	u.startCounter(place)

	promised := u.outlastRideOut(array.Target, u.killing(place))

	u.waitCounted(promised)
	u.waitHealthy("db")
	equal(t, "wrong lines in the file", u.Must("awk", "$0 != NR", place+"/count"), "")
	u.Must("systemctl", "stop", "counter")
	u.detach("db", "--unmount")
	checkSound(t, s, disk, "ext4")
	u.CheckClean(array.Target)
}

// readingService writes nothing, so the filesystem outlives it.
const readingService = `[Unit]
Requires=lund-volume@db.service
After=lund-volume@db.service

[Service]
ExecStart=sh -ec 'while :; do dd if=/dev/lund/db of=/dev/null count=1 iflag=direct status=none; sleep 0.2; done'
Restart=on-failure
StartLimitInterval=1h
`

func TestAServiceRunsAgainAfterAnOutageThatItsFilesystemSurvived(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, _ := array.blank("db", "ext4")
	place := u.newPlace()
	u.attach(db, "--directory", place, "--format", "--ride-out", "0", "--auto-recover", "-o", "noinit_itable")
	u.addUnit("reader.service", readingService)
	u.Must("systemctl", "start", "reader")
	u.Must("sync", "-f", place)
	stopPortals(array.Target)
	s.Until("the reader to reach its start limit", func() bool { return strings.Contains(u.Journal(), "Start request repeated too quickly") })

	startPortals(array.Target)

	u.waitUnit("reader", "active")
	u.waitHealthy("db")
	equal(t, "whether it was mounted again", strings.Contains(u.Journal(), "recovering the filesystem"), false)
	u.Must("systemctl", "stop", "reader")
	u.detach("db", "--unmount")
	u.CheckClean(array.Target)
}

func TestRecoverRestartsTheServicesAndNamesWhatIsInItsWay(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, disk := array.blank("db", "xfs")
	place := u.newPlace()
	u.attach(db, "--directory", place, "--format", "--fs", "xfs", "--ride-out", "0")
	u.startCounter(place)
	const requires = "[Unit]\nRequires=lund-volume@db.service\nAfter=lund-volume@db.service\n[Service]\n"
	u.addUnit("reader.service", requires+"WorkingDirectory="+place+"\nExecStart=sleep infinity\n")
	u.addUnit("stopped.service", requires+"ExecStart=sleep infinity\n")
	u.addUnit("migration.service", requires+"Type=oneshot\nExecStart=sh -c 'echo ran >>/run/migrations; exit 1'\n")
	u.WriteFile("/run/migrations", "", 0o644)
	u.Run("systemctl", "start", "reader", "stopped", "migration")
	u.Must("systemctl", "stop", "stopped")
	readerPID := func() string { return u.Must("systemctl", "show", "--property=MainPID", "--value", "reader") }
	firstReader := readerPID()
	equal(t, "a recovery of a filesystem that works", u.Must("lunctl", "recover", "db"), "nothing to recover")
	equal(t, "the reader", readerPID(), firstReader)
	shell := u.occupy(place)

	promised := u.outlastRideOut(array.Target, u.killing(place))

	u.waitBecause("db", "failed", "run lunctl recover")
	contains(t, "the dry run", u.Must("lunctl", "recover", "db", "--dry-run"), "mount "+place+" again")
	equal(t, "the reader", readerPID(), firstReader)
	refused(t, u.Run("lunctl", "recover", "db"), "Busy", "sleep", "lund keeps trying")
	shell.Stop(syscall.SIGKILL)
	succeeded(t, u.Run("lunctl", "recover", "db"))
	u.waitCounted(promised)
	u.waitUnit("reader", "active")
	equal(t, "whether the reader is the same process", readerPID() == firstReader, false)
	equal(t, "the units that must not have run", u.unitState("stopped")+" "+u.ReadFile("/run/migrations"), "inactive ran\n")

	// Nothing is in the way of this one, so the command itself waits for the services.
	promised = u.outlastRideOut(array.Target, u.killing(place))
	equal(t, "the second recovery", u.Must("lunctl", "recover", "db"), "recovered")
	equal(t, "the services", u.unitState("counter")+" "+u.unitState("reader"), "active active")
	u.waitCounted(promised)
	u.Must("systemctl", "stop", "counter", "reader")
	u.detach("db", "--unmount")
	checkSound(t, s, disk, "xfs")
	u.CheckClean(array.Target)
}

func TestTrimReturnsFreeSpaceToAThinArray(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	const size, freed = 128 << 20, 40 << 20
	disk := s.NewDisk(lab.DiskSpec{Size: size, Thin: true})
	thick, _ := array.blank("thick", "ext4")
	raw, _ := array.blank("raw", "")
	place := u.newPlace()
	u.attach(array.put("thin", disk), "--exclusive", "--directory", place+"/thin", "--format")
	u.attach(thick, "--directory", place+"/thick", "--format")
	u.attach(raw)
	u.writeNote(place + "/thin")
	writer := u.startFileWriter(place + "/thin")
	allocated := func() int64 { return 512 * u.number("stat", "--format=%b", disk.File) }
	fillAndFree := func() int64 {
		u.Shell(`dd if=/dev/zero of="$1/big" bs=1M count=$(($2 >> 20)) conv=fsync status=none; rm "$1/big"; sync -f "$1"`, place+"/thin", fmt.Sprint(freed))
		return allocated()
	}
	checkFreed := func(before int64) {
		t.Helper()
		if before-allocated() < freed*9/10 {
			t.Fatalf("the array had %d bytes allocated, and has %d", before, allocated())
		}
	}
	before := fillAndFree()

	contains(t, "the report", u.Must("lunctl", "trim"), "raw: skipped", "thick: skipped", "takes no discards", "M trimmed")

	checkFreed(before)
	refused(t, u.Run("lunctl", "trim", "thick"), "Unsupported", "takes no discards")
	before = fillAndFree()
	equal(t, "the timer", u.Must("systemctl", "is-enabled", "lund-trim.timer")+" "+u.unitState("lund-trim.timer"), "enabled active")
	u.Must("systemctl", "start", "lund-trim.service")
	checkFreed(before)
	writer.Finish()
	u.checkNote(place + "/thin")
	u.Must("lunctl", "detach", "--all", "--unmount")
	checkSound(t, s, disk, "ext4")
	u.CheckClean(array.Target)
}
