//go:build lab

package scenarios

import (
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

var filesystemTypes = []string{"ext4", "xfs"}

func refusedAsMountedElsewhere(t *testing.T, r lab.Result) {
	t.Helper()
	refused(t, r, "Busy", "another host", "--assume-unmounted")
}

func TestSecondHostCannotMountAMountedExt4(t *testing.T) { secondHostCannotMount(t, "ext4") }

func TestSecondHostCannotMountAMountedXFS(t *testing.T) { secondHostCannotMount(t, "xfs") }

func secondHostCannotMount(t *testing.T, fs string) {
	s, first := begin(t)
	_, second := first.onSecondHost()
	firstPlace, secondPlace := first.newPlace(), second.newPlace()
	db, disk := newShelf(s).used("db", fs)
	first.attach(db, "--directory", firstPlace)
	second.attach(db)

	// The first host has written nothing so far.
	refusedAsMountedElsewhere(t, second.tryMount("db", secondPlace))
	refused(t, second.tryMount("db", secondPlace, "--read-only"), "Failed", "another host")

	// A further mount, also after a forced unmount under a user, is this host's own business.
	first.Shell(`echo first >"$1/first"`, firstPlace)
	occupant := first.occupy(firstPlace)
	first.unmount(firstPlace, "--force")
	refusedAsMountedElsewhere(t, second.tryMount("db", secondPlace))
	first.mount("db", firstPlace)
	occupant.Stop(syscall.SIGKILL)
	first.unmount(firstPlace)

	// Here the writable mount joins a read-only one.
	view := second.newPlace()
	second.mount("db", view, "--read-only")
	second.mount("db", secondPlace)
	equal(t, "the first host's file", second.ReadFile(secondPlace+"/first"), "first\n")
	refusedAsMountedElsewhere(t, first.tryMount("db", firstPlace))
	second.unmount(secondPlace)
	second.unmount(view)
	checkSound(t, s, disk, fs)
}

func TestFilesystemsOfAHostThatLostPower(t *testing.T) {
	s, survivor := begin(t)
	host, crasher := survivor.onSecondHost()
	array, place, survivorPlace := newShelf(s), crasher.newPlace(), survivor.newPlace()
	volumes := map[string]volume{}
	for _, fs := range filesystemTypes {
		for _, name := range []string{"kept-" + fs, "moved-" + fs} {
			volumes[name], _ = array.used(name, fs)
			crasher.attach(volumes[name], "--directory", place+"/"+name, "--persistent")
			crasher.Shell(`echo synced >"$1"; sync "$1"`, place+"/"+name+"/last")
		}
	}
	fenced, _ := array.used("fenced", "xfs")
	crasher.attach(fenced, "--directory", place+"/fenced", "--exclusive")
	crasher.Shell(`echo synced >"$1"; sync "$1"`, place+"/fenced/last")
	checkLastFile := func(u user, directory string) {
		t.Helper()
		equal(t, "the last file in "+directory, u.ReadFile(directory+"/last"), "synced\n")
	}

	host.PowerLoss()

	for _, fs := range filesystemTypes {
		moved, directory := volumes["moved-"+fs], survivorPlace+"/"+fs
		refusedAsMountedElsewhere(t, survivor.tryAttach(moved, "--directory", directory))
		survivor.attach(moved, "--directory", directory, "--assume-unmounted")
		checkLastFile(survivor, directory)
	}
	survivor.attach(fenced, "--directory", survivorPlace+"/fenced", "--exclusive", "--takeover", "if-dead")
	checkLastFile(survivor, survivorPlace+"/fenced")

	host.Boot()

	s.Until("the volumes to be listed", func() bool { return crasher.Run("lunctl", "status", "fenced", "--json").Code == 0 })
	for _, fs := range filesystemTypes {
		crasher.waitMount("kept-"+fs, "mounted")
		checkLastFile(crasher, place+"/kept-"+fs)

		moved := "moved-" + fs
		contains(t, "why "+moved+" is not mounted", crasher.waitMount(moved, "failed").LastError, "another host")
		crasher.checkRefusesWrites(place + "/" + moved)
		survivor.unmount(survivorPlace + "/" + fs)
		crasher.mount(moved, place+"/"+moved)
		checkLastFile(crasher, place+"/"+moved)
	}
}
