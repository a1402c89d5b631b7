package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func withMounts(states ...volume.MountState) volume.Status {
	status := degraded()
	for i, state := range states {
		status.Mounts = append(status.Mounts, volume.MountStatus{Directory: "/srv/" + string(rune('a'+i)), State: state})
	}
	return status
}

func TestMountFlagsReachLund(t *testing.T) {
	f := start(t, degraded())
	for command, want := range map[string][]any{
		"mount db /srv/db":         {"db", volume.Mount{Directory: "/srv/db"}, time.Hour},
		"mount db /srv/db --block": {"db", volume.Mount{Directory: "/srv/db", Block: true}, time.Hour},
		`mount db /srv/db --fs xfs --format --read-only -o a,b="c,d" -o e --nonempty --timeout 1`: {"db", volume.Mount{
			Directory: "/srv/db", FS: "xfs", Format: true, ReadOnly: true, Options: []string{"a", `b="c,d"`, "e"}, NonEmpty: true,
		}, time.Second},
		"unmount /srv/db":                    {"/srv/db", volume.Unmount{Timeout: time.Hour}},
		"umount /srv/db --force --timeout 1": {"/srv/db", volume.Unmount{Force: true, Timeout: time.Second}},
		attachDB + " --directory /srv/db --auto-detach --format -o noatime": {volume.Spec{
			Name: "db", Target: target, Portals: []volume.Portal{first, second}, LUN: 3, RideOut: defaults.RideOut, AutoDetach: true,
			Mount: &volume.Mount{Directory: "/srv/db", Format: true, Options: []string{"noatime"}},
			Given: volume.Given{Portals: true, AutoDetach: true},
		}, defaults.Wait},
	} {
		got := f.run(command)
		if asked := f.take(); got.status != 0 || !reflect.DeepEqual(asked, want) {
			t.Errorf("lunctl %s: %+v\ngot  %+v\nwant %+v", command, got, asked, want)
		}
	}
}

func TestRelativeDirectoriesStartWhereTheProcessReallyIs(t *testing.T) {
	f := start(t)
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil || os.MkdirAll(top+"/a/b", 0o700) != nil || os.Symlink("a/b", top+"/link") != nil {
		t.Fatal("cannot make the directories")
	}
	t.Chdir(top + "/link")
	for given, want := range map[string]string{".": "/a/b", "c/": "/a/b/c", "../c": "/a/c", "c/../d": "/a/b/c/../d"} {
		f.expect("unmount "+given, result{})
		if got := f.take()[0]; got != top+want {
			t.Errorf("%s became %s, want %s", given, got, top+want)
		}
	}
}

func TestSlipsThatWouldPassForSuccessAreWarnedOf(t *testing.T) {
	f := start(t, degraded())
	for command, want := range map[string]string{
		"detach gone --release": "nothing is released",
		"unmount /srv/db":       "", "detach db --release": "", "detach gone": "",
	} {
		if got := f.run(command); got.status != 0 || !strings.Contains(got.stderr, want) || (want == "" && got.stderr != "") {
			t.Errorf("lunctl %s: %+v", command, got)
		}
	}
}

func TestUnmountRefusesTheNameOfAMountedVolume(t *testing.T) {
	f := start(t, withMounts(volume.Mounted))
	got := f.run("unmount db")
	if got.status != exitUsage || !strings.Contains(got.stderr, "such as /srv/a") || f.take() != nil {
		t.Errorf("got %+v", got)
	}
	f.expect("unmount ./db", result{})
}

func TestMountsAreShown(t *testing.T) {
	status := withMounts(volume.Mounted, volume.MountFailed)
	status.AutoDetach, status.Mounts[1].Block, status.Mounts[1].LastError = true, true, "no room"
	status.Mounts[0].FS, status.Mounts[0].ReadOnly, status.Mounts[0].Options = "xfs", true, []string{"noatime"}
	f := start(t, status)
	const text = `     Mount: /srv/a mounted (xfs,ro,noatime)
     Mount: /srv/b failed (block): no room
    Detach: when the last mount goes
`
	if got := f.run("status db").stdout; !strings.Contains(got, text) {
		t.Error(got)
	}

	var got, want struct {
		AutoDetach bool `json:"auto_detach"`
		Mounts     []map[string]any
	}
	if json.Unmarshal([]byte(f.run("status db --json").stdout), &got) != nil || json.Unmarshal([]byte(`{"auto_detach": true, "mounts": [
		{"directory": "/srv/a", "fs": "xfs", "read_only": true, "block": false, "options": ["noatime"], "state": "mounted", "last_error": ""},
		{"directory": "/srv/b", "fs": "", "read_only": false, "block": true, "options": [], "state": "failed", "last_error": "no room"}
	]}`), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}

	watch := f.background("watch")
	watch.next("db: attached", "up", "down", "/srv/a mounted", "/srv/b failed")
	f.set(withMounts(volume.Unmounting))
	watch.next("/srv/a unmounting", "/srv/b unmounted")
}

func TestTheUnitOfAnUnmountedVolumeDoesNotStart(t *testing.T) {
	unmounted := func(name string, mounts ...volume.MountState) volume.Status {
		status := withMounts(mounts...)
		status.Name, status.UnmountedFrom = name, "/srv/db"
		return status
	}
	leaving := withMounts(volume.Unmounting)
	leaving.Name = "leaving"
	readOnly := unmounted("backup", volume.Mounted)
	readOnly.Mounts[0].ReadOnly = true
	f := start(t, unmounted("db"), unmounted("in-fstab"), unmounted("coming", volume.Mounting), leaving, readOnly)
	for command, want := range map[string]string{
		"wait db":                                      "",
		"wait --unit-instance db":                      `lunctl: Failed: volume "db" has been unmounted from /srv/db`,
		"wait --unit-instance backup":                  `lunctl: Failed: volume "backup" has been unmounted from /srv/db`,
		"wait --unit-instance in-fstab":                "",
		"wait --unit-instance coming --timeout 200ms":  "lunctl: Timeout: ",
		"wait --unit-instance leaving --timeout 200ms": "lunctl: Timeout: ",
	} {
		got := f.run(command)
		if (got.status == 0) != (want == "") || !strings.HasPrefix(got.stderr, want) {
			t.Errorf("lunctl %s: got %+v, want %q", command, got, want)
		}
	}
}

func TestWaitNeedsTheWantedMounts(t *testing.T) {
	f := start(t, withMounts(volume.Mounted, volume.MountDormant, volume.Unmounting))
	f.expect("wait db", result{})
	for _, state := range []volume.MountState{volume.Mounting, volume.MountFailed} {
		f.set(withMounts(volume.Mounted, state))
		if got := f.run("wait db --timeout 200ms"); got.status != 1 || !strings.HasPrefix(got.stderr, "lunctl: Timeout: ") {
			t.Errorf("with a mount that is %s: %+v", state, got)
		}
	}
	wait := f.background("wait db")
	f.set(withMounts(volume.Mounted, volume.Mounted))
	wait.exits(0)
}
