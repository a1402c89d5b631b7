package main

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/bustest"
)

func TestAttachPrintsTheDeviceAndSaysDegradedAloud(t *testing.T) {
	f := start(t, degraded())
	f.expect(attachDB, result{stdout: "/dev/mapper/db\n",
		stderr: "lunctl: db is attached but degraded, with 1 of 2 paths: 192.0.2.33:3260 does not answer\n"})
	status := degraded()
	status.Health = volume.Healthy
	f.set(status)
	f.expect(attachDB, result{stdout: "/dev/mapper/db\n"})
}

func TestAttachShowsEachPathWhileItWorks(t *testing.T) {
	f := start(t)
	f.terminal = true
	finish := make(chan struct{})
	f.do(func() error {
		status := degraded()
		status.State, status.Paths[0].State = volume.Attaching, volume.PathConnecting
		f.set(status)
		bustest.Receive(t, finish)
		f.set(degraded())
		return nil
	})
	attach := f.background(attachDB)
	attach.next("192.0.2.17:3260        connecting", "192.0.2.33:3260        down: timed out")
	close(finish)
	attach.next("192.0.2.17:3260        up (sdb)", "degraded", "/dev/mapper/db")
	attach.exits(0)
}

func TestFailuresNameTheirKind(t *testing.T) {
	f := start(t)
	f.expect("detach db --force", result{stderr: "lunctl: warning: detaching db by force; writes may be lost\n"})
	f.do(func() error { return volume.Errorf(volume.Busy, "held by\nsomeone\x1b[2J") })
	f.expect("detach db", result{status: 1, stderr: "lunctl: Busy: held by someone\\x1b[2J\n"})
	f.expect("status db", result{status: 1, stderr: "lunctl: NotFound: there is no volume \"db\"\n"})

	for _, step := range []struct {
		stop  func()
		words string
	}{{f.stop, "systemctl status lund"}, {f.bus.Stop, "is dbus running?"}} {
		step.stop()
		for _, command := range []string{"list", "watch"} {
			if got := f.run(command); got.status != 1 || !strings.HasPrefix(got.stderr, "lunctl: Unavailable: ") || !strings.Contains(got.stderr, step.words) {
				t.Errorf("lunctl %s: got %+v, want %q", command, got, step.words)
			}
		}
	}
}

func TestTables(t *testing.T) {
	status := degraded()
	f := start(t, status, volume.Status{Name: "a-rather-long-name-of-one", Target: target, State: volume.Dormant, Health: volume.Down})
	f.expect("list", result{stdout: `NAME                       STATE     HEALTH    PATHS  SIZE  TARGET
a-rather-long-name-of-one  dormant   down      0/0    -     ...01.org.example:db
db                         attached  degraded  1/2    1.5G  ...01.org.example:db

2 volumes listed.
`})
	f.expect("resize db", result{stdout: "2147483648\n"})
}

func TestJSON(t *testing.T) {
	f := start(t)
	f.expect("list --json", result{stdout: "[]\n"})
	f.set(degraded())
	const db = `{"name": "db", "target": "iqn.2026-01.org.example:db", "lun": 3, "portals": ["192.0.2.17:3260", "192.0.2.33:3260"],
		"wwid": "36001405abcdef0123", "device": "/dev/mapper/db", "size": 1610612736, "read_only": false, "persistent": false,
		"mounts": [], "discover": false, "auto_detach": false, "unmounted_from": "", "exclusive": false, "holder": "", "keys": [],
		"auto_recover": false, "declared": false, "passphrase_file": "", "extra_paths": [], "interfaces": [], "initiator_name": "",
		"chap_user": "", "chap_user_in": "", "discovery_chap_user": "", "discovery_chap_user_in": "",
		"encrypted": false, "activate_lvm": false, "labels": {}, "ride_out": "forever", "ride_out_in_force": "120s", "state": "attached", "health": "degraded",
		"reason": "192.0.2.33:3260 does not answer", "paths_up": 1, "paths_wanted": 2, "paths": [
		{"portal": "192.0.2.17:3260", "current_portal": "192.0.2.18:3260", "target": "iqn.2026-01.org.example:db", "lun": 3,
		 "interface": "", "state": "up", "disk": "sdb", "since": "2001-09-09T01:46:40Z", "last_error": "", "next_try": null, "slow": false},
		{"portal": "192.0.2.33:3260", "current_portal": "", "target": "iqn.2026-01.org.example:db", "lun": 3,
		 "interface": "", "state": "down", "disk": "", "since": null, "last_error": "timed out", "next_try": null, "slow": false}]}`
	const stack = `"stack": [{"name": "mpatha", "device": "dm-0", "type": "mpath", "mounts": [], "children": [
		{"name": "data-db", "device": "dm-1", "type": "lvm", "mounts": ["/srv/db"], "children": []}]}], `
	for command, text := range map[string]string{
		"status db":           "{" + stack + db[1:],
		attachDB:              `{"changed": false, "changes": [], ` + db[1:],
		"list":                "[" + db + "]",
		"resize db":           `{"name": "db", "size": 2147483648, "changed": true, "changes": ["grow the device from 1610612736 to 2147483648 bytes"]}`,
		"discover 192.0.2.17": `[{"target": "iqn.2026-01.org.example:db\u001b[2J", "portals": ["192.0.2.17:3260"]}]`,
	} {
		var got, want any
		if err := json.Unmarshal([]byte(text), &want); err != nil {
			t.Fatal(err)
		}
		stdout := f.run(command + " --json").stdout
		if err := json.Unmarshal([]byte(stdout), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("lunctl %s --json: %v\n%s", command, err, stdout)
		}
	}
	f.set(volume.Status{Name: "bare"})
	if got := f.run("status bare --json").stdout; strings.Contains(got, "null") {
		t.Errorf("an empty list is null:\n%s", got)
	}
}

func TestOutsideTextCannotDriveTheTerminal(t *testing.T) {
	const controls = "\x1b\u009b\a\r\x7f\u202e"
	status := degraded()
	status.Target, status.Device, status.Reason, status.Labels = controls, controls, controls, map[string]string{"a": controls}
	status.Paths[1].LastError, status.Paths[1].Disk = controls, controls
	status.Mounts = []volume.MountStatus{{Directory: controls, Options: []string{controls}, LastError: controls}}
	status.State, status.Exclusive, status.Holder, status.Keys = volume.Attaching, true, controls, []string{controls}
	f := start(t, status)
	f.terminal = true
	f.leak(volume.Leak{ID: "node:" + controls, Target: controls, Detail: controls}, volume.Leak{ID: "disk:" + controls, Portal: controls, Detail: controls})
	f.find(volume.Finding{Check: controls, Verdict: controls, Detail: controls})
	for _, command := range []string{"qualify" + lun3, "list", "status db", "status", "leaks", "discover 192.0.2.17", attachDB} {
		for _, flag := range []string{"", " --json"} {
			if got := f.run(command + flag); (got.status != 0 && got.status != exitWarning) || strings.ContainsAny(got.stdout+got.stderr, controls) {
				t.Errorf("lunctl %s%s: %#v", command, flag, got)
			}
		}
	}
}

func TestWatchShowsChangesAcrossARestart(t *testing.T) {
	f := start(t, degraded())
	text, lines := f.background("watch"), f.background("watch db --json")
	text.next("db: attached, degraded, 1/2 paths", "192.0.2.17:3260 up (sdb)", "192.0.2.33:3260 down")
	lines.next(`{"event":"added","time":"`)
	f.stop()
	text.next("waiting")
	lines.next("waiting")
	status := degraded()
	status.Health, status.Reason, status.PathsUp, status.Paths[1].State = volume.Healthy, "", 2, volume.PathUp
	f.set(status)
	bustest.Serve(t, f.service.Run)
	text.next("db: attached, healthy, 2/2 paths", "192.0.2.33:3260 up", "lund is back")
	lines.next(`"health":"healthy"`)
}

func TestWait(t *testing.T) {
	f := start(t, degraded(),
		volume.Status{Name: "my-db/1", State: volume.Attached, Health: volume.Healthy},
		volume.Status{Name: "asleep", State: volume.Dormant},
		volume.Status{Name: "down", State: volume.Attached, Health: volume.Down},
		volume.Status{Name: "lost", State: volume.Attached, Health: volume.HealthFenced, Reason: "another host has it"},
		volume.Status{Name: "early", State: volume.Attaching, Health: volume.Healthy})
	for command, want := range map[string]string{
		"wait db":                               "",
		`wait --unit-instance -- my-db\x2f1`:    "",
		`wait --unit-instance -- my\x2ddb\x2F1`: "",
		`wait my-db\x2f1`:                       "lunctl: NotFound: ",
		"wait asleep":                           "lunctl: Failed: volume \"asleep\" is dormant",
		"wait lost --timeout 5s":                "lunctl: Fenced: volume \"lost\" is fenced: another host has it\n",
		"wait down --timeout 200ms":             "lunctl: Timeout: ",
		"wait early --timeout 200ms":            "lunctl: Timeout: ",
	} {
		if got := f.run(command); (got.status == 0) != (want == "") || !strings.HasPrefix(got.stderr, want) {
			t.Errorf("lunctl %s: got %+v, want %q", command, got, want)
		}
	}
}

func TestWaitOutlastsTheBusAndLund(t *testing.T) {
	f := start(t, volume.Status{Name: "db", State: volume.Attaching})
	f.stop()
	f.bus.Stop()
	wait := f.background("wait db")
	wait.next("waiting")
	f.bus.Start()
	bustest.Serve(t, f.service.Run)
	f.set(degraded())
	wait.exits(0)
}
