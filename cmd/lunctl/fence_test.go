package main

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/bustest"
)

const lun3 = " --target " + target + " --portal 192.0.2.17 --lun 3"

func TestFencingFlagsReachLund(t *testing.T) {
	f := start(t, degraded())
	f.stdin = "from-stdin\n"
	plain := volume.Spec{Target: target, Portals: []volume.Portal{first}, LUN: 3}
	const connection = " --discover --interface eth1 --initiator-name iqn.me --extra-path portal=192.0.2.33,target=iqn.b --chap-user u --chap-secret-file -"
	full := func(lun uint64, wwid string) volume.Spec {
		return volume.Spec{
			Target: target, Portals: plain.Portals, LUN: lun, WWID: wwid, Discover: true, Interfaces: []string{"eth1"}, InitiatorName: "iqn.me",
			ExtraPaths: []volume.ExtraPath{{Portal: second, Target: "iqn.b", LUN: lun}}, CHAP: volume.CHAP{User: "u", Secret: "from-stdin"},
		}
	}
	exclusive := volume.Spec{Name: "db", Target: target, Portals: plain.Portals, LUN: 3, RideOut: defaults.RideOut, Exclusive: true}
	exclusive.Given.Portals = true
	waitWith := func(takeover volume.Takeover) volume.Wait {
		wait := defaults.Wait
		wait.Takeover = takeover
		return wait
	}
	for command, want := range map[string][]any{
		"attach db --exclusive" + lun3:                    {exclusive, defaults.Wait},
		"attach db --exclusive --takeover if-dead" + lun3: {exclusive, waitWith(volume.IfDead)},
		"attach db --exclusive --takeover force" + lun3:   {exclusive, waitWith(volume.Force)},
		"detach db --release":                             {"db", volume.Detach{Release: true, Timeout: time.Hour}},
		"fence" + lun3:                                    {[]volume.Spec{plain}, volume.Fence{Timeout: time.Hour}},
		"release" + lun3:                                  {"release", plain, time.Hour},
		"qualify" + lun3:                                  {"qualify", plain, time.Hour},

		"fence --lun 0 --lun 3 --expected-holder host-2 --force --timeout 1m" + lun3 + connection: {
			[]volume.Spec{full(0, ""), full(3, "")}, volume.Fence{ExpectedHolder: "host-2", Force: true, Timeout: time.Minute},
		},
		"release --timeout 1m --wwid 36001405abcdef0123" + lun3 + connection: {"release", full(3, "36001405abcdef0123"), time.Minute},
		"qualify --timeout 1m" + lun3 + connection:                           {"qualify", full(3, ""), time.Minute},
	} {
		got := f.run(command)
		if asked := f.take(); got.status != 0 || !reflect.DeepEqual(asked, want) {
			t.Errorf("lunctl %s: %+v\ngot  %+v\nwant %+v", command, got, asked, want)
		}
		if strings.Contains(got.stderr, "warning") != strings.Contains(command, "force") {
			t.Errorf("lunctl %s says %q", command, got.stderr)
		}
	}
}

func TestQualifyPrintsEveryFindingAndFailsIfOneDid(t *testing.T) {
	f := start(t)
	f.find(volume.Finding{Check: "abort", Verdict: volume.CheckSkipped})
	f.expect("qualify"+lun3, result{status: 1, stdout: "CHECK  VERDICT  DETAIL\nabort  skipped\n",
		stderr: "lunctl: Failed: the array is unproven, since these checks were skipped: abort\n"})

	f.find(volume.Finding{Check: "reserve", Verdict: volume.CheckPassed, Detail: "type 5"},
		volume.Finding{Check: "persistence", Verdict: volume.CheckFailed, Detail: "the target forgot the registration when the session was connected again"})
	f.expect("qualify"+lun3, result{status: 1, stderr: "lunctl: Unsupported: the array failed 1 of 2 checks: persistence\n",
		stdout: `CHECK        VERDICT  DETAIL
reserve      passed   type 5
persistence  failed   the target forgot the registration when the session was
                      connected again
`})

	f.find(volume.Finding{Check: "abort", Verdict: volume.CheckFailed, Detail: "no"})
	got := f.run("qualify --json" + lun3)
	if got.status != 1 || strings.Join(strings.Fields(got.stdout), "") != `[{"check":"abort","verdict":"failed","detail":"no"}]` {
		t.Errorf("got %+v", got)
	}
	f.do(func() error { return volume.Errorf(volume.Reserved, "in use") })
	f.expect("qualify"+lun3, result{status: 1, stderr: "lunctl: Reserved: in use\n"})
}

func TestStatusShowsTheHolderAndTheKeys(t *testing.T) {
	status := degraded()
	status.Exclusive, status.Holder, status.Keys = true, "this host", []string{"0x1", "0x2"}
	f := start(t, status)
	for command, want := range map[string]string{
		"status db":        "Exclusive: yes Holder: this host Keys: 0x1 0x2",
		"status db --json": `"exclusive": true, "holder": "this host", "keys": [ "0x1", "0x2" ]`,
	} {
		if got := f.run(command).stdout; !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("lunctl %s:\n%s", command, got)
		}
	}
}

func TestAttachSaysOnceWhatItWaitsFor(t *testing.T) {
	f := start(t)
	f.terminal = true
	status := degraded()
	status.State, status.Exclusive, status.Reason, status.Paths = volume.Attaching, true, "challenging the holder", nil
	f.set(status)
	finish := make(chan struct{})
	f.do(func() error {
		bustest.Receive(t, finish)
		f.set(degraded())
		return nil
	})
	attach := f.background(attachDB + " --exclusive --takeover if-dead")
	attach.next("challenging the holder")
	status.Paths = degraded().Paths
	f.set(status)
	attach.next("up (sdb)", "down: timed out")
	close(finish)
	attach.next("degraded", "/dev/mapper/db")
	attach.exits(0)
}
