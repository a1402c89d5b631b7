package main

import (
	"context"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/doctor"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestLeaksAreGroupedByTarget(t *testing.T) {
	f := start(t)
	f.expect("leaks", result{stdout: "No leaks.\n"})
	f.expect("leaks --json", result{stdout: "[]\n"})
	f.leak(
		volume.Leak{ID: "map:mpathb", WWID: "3600b", Detail: "no paths"},
		volume.Leak{ID: "disk:sdb", Target: target, Portal: "192.0.2.17:3260", WWID: "3600a", Detail: "LUN 0 on session 3"},
		volume.Leak{ID: "session:3", Target: target, Portal: "192.0.2.17:3260", Detail: "logged in"},
		volume.Leak{ID: "node:" + target + ",192.0.2.17:3260", Target: target, Detail: "for session 3"},
	)
	f.expect("leaks", result{stdout: `(no target)
  map:mpathb
      WWID 3600b, no paths

iqn.2026-01.org.example:db
  disk:sdb   192.0.2.17:3260  LUN 0 on session 3
  session:3  192.0.2.17:3260  logged in
  node:iqn.2026-01.org.example:db,192.0.2.17:3260
      for session 3

4 leaks listed.
`})
	f.expect("leaks --remove session:3 map:mpathb --timeout 5", result{stdout: "disk:sdb\nsession:3\n", stderr: "lunctl: there is no leak map:mpathb; give ids as lunctl leaks lists them\n"})
	if got := f.take(); !reflect.DeepEqual(got, []any{[]string{"session:3", "map:mpathb"}, 5 * time.Second}) {
		t.Errorf("the engine was asked %+v", got)
	}
}

func TestAdoptSendsAnAbsolutePath(t *testing.T) {
	f := start(t, degraded())
	t.Chdir("/dev")
	if got := f.run("adopt db mapper/mpatha --persistent --ride-out forever --label a=b"); got.stdout != "/dev/mapper/db\n" || !strings.Contains(got.stderr, "degraded") {
		t.Errorf("got %+v", got)
	}
	want := volume.Adoption{Name: "db", Device: "/dev/mapper/mpatha", RideOut: new(volume.Forever), Persistent: true, Labels: map[string]string{"a": "b"}, Timeout: time.Hour}
	if got := f.take(); !reflect.DeepEqual(got, []any{want}) {
		t.Errorf("the engine was asked %+v", got)
	}
}

func TestDoctorNeedsNoLundAndExitsWithItsWorstFinding(t *testing.T) {
	f := start(t)
	f.stop()
	f.bus.Stop()
	for installed, want := range map[bool]int{true: exitWarning, false: exitCritical} {
		f.machine = doctor.Machine{
			Root: t.TempDir(), Has: func(string) bool { return installed },
			Run: func(context.Context, string, ...string) (string, error) { return "", exec.ErrNotFound },
		}
		text, asJSON := f.run("doctor"), f.run("doctor --json")
		if text.status != want || asJSON.status != want || !strings.Contains(text.stdout, "Do: run lunctl doctor as root") || !strings.Contains(asJSON.stdout, `"code": "not-root"`) {
			t.Errorf("want %d, got %+v and %+v", want, text, asJSON)
		}
		for line := range strings.SplitSeq(text.stdout, "\n") {
			if len(line) > standardWidth {
				t.Errorf("too long: %s", line)
			}
		}
	}
}

func TestTheShellIsOfferedWhatExists(t *testing.T) {
	status := degraded()
	status.Mounts = []volume.MountStatus{{Directory: "/srv/db"}, {Directory: "/srv/\x1b"}}
	f := start(t, status)
	for command, want := range map[string]string{"status d": "db\n", "unmount /": "/srv/db\n", "attach d --fs x": "ext4\nxfs\nbtrfs\n", "status db d": ""} {
		if got := f.run("__complete " + command).stdout; got != want+":4\n" {
			t.Errorf("after %s: got %q, want %q", command, got, want)
		}
	}
}

func TestAPersonIsToldThatThereWasNothingToDo(t *testing.T) {
	status := degraded()
	status.Mounts = []volume.MountStatus{{Directory: "/srv/db"}}
	f := start(t, status)
	for _, f.terminal = range []bool{false, true} {
		for command, said := range map[string]bool{"detach bd": true, "unmount /mnt": true, "detach db": false, "unmount /srv/db": false} {
			if got := f.run(command); got.status != 0 || (got.stderr != "") != (said && f.terminal) {
				t.Errorf("lunctl %s, on a terminal %t: got %+v", command, f.terminal, got)
			}
		}
	}
}
