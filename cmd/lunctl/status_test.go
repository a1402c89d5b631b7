package main

import (
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

func TestStatusIsATreeFromVolumeToPortal(t *testing.T) {
	now := time.Unix(1e9, 0)
	v := client.Volume{
		Name: "db", State: client.StateAttached, Health: client.HealthDegraded, Reason: "a path is down", PathsUp: 2, PathsWanted: 3,
		Device: "/dev/lund/db", Size: 3 << 29, WWID: "36001405abcdef0123", RideOut: "forever", Labels: map[string]string{"pod": "db-0"},
		Paths: []client.Path{
			{Portal: "192.0.2.33:3260", Target: target, LUN: 3, State: client.PathDown, Since: now.Add(-12 * time.Second), NextTry: now.Add(3 * time.Second),
				LastError: "no answer in 3s; check the address, the network and any firewall between here and there"},
			{Portal: "192.0.2.49:3260", Target: target + "-b", LUN: 4, Interface: "eth1", State: client.PathStandby, Since: now, Disk: "sdc"},
			{Portal: "192.0.2.17:3260", CurrentPortal: "192.0.2.18:3260", Target: target, LUN: 3, State: client.PathUp, Since: now.Add(-26 * time.Hour),
				Disk: "sdb", LastError: "timed out"},
		},
	}
	const want = `db: attached, degraded, 2/3 paths
    Reason: a path is down
    Device: /dev/lund/db
      Size: 1.5G (1610612736 bytes)
      WWID: 36001405abcdef0123
 Read-only: no
 Exclusive: no
Persistent: no
  Ride-out: forever (in force: unknown)
     Label: pod=db-0

  iqn.2026-01.org.example:db LUN 3
  ├─192.0.2.33:3260           down     for 12s   -
  │   last error: no answer in 3s; check the address, the network and any
  │   firewall between here and there
  │   next try in 3s
  └─192.0.2.17:3260           up       for 1d2h  sdb
      connected to 192.0.2.18:3260
      earlier: timed out
  iqn.2026-01.org.example:db-b LUN 4
  └─192.0.2.49:3260 via eth1  standby  for 0s    sdc
`
	a := &app{width: standardWidth, look: look{unicode: true}}
	if got := a.formatVolume(v, now); got != want {
		t.Errorf("got\n%s", got)
	}
	a.look = look{colour: true}
	painted := strings.NewReplacer("├─", "|-", "└─", "`-", "│", "|", "degraded", "\x1b[1;33mdegraded\x1b[0m", "  down", "  \x1b[1;31mdown\x1b[0m",
		"  up", "  \x1b[32mup\x1b[0m", "standby", "\x1b[32mstandby\x1b[0m").Replace(want)
	if got := a.formatVolume(v, now); got != painted {
		t.Errorf("got\n%q\nwant\n%q", got, painted)
	}
}

func TestColourOnlyWhereItIsWanted(t *testing.T) {
	for _, c := range []struct {
		terminal bool
		env      map[string]string
		want     look
	}{
		{true, map[string]string{"LANG": "en_GB.UTF-8"}, look{colour: true, unicode: true}},
		{true, map[string]string{"LANG": "C.utf8", "LC_ALL": "C"}, look{colour: true}},
		{true, map[string]string{"NO_COLOR": "1"}, look{}},
		{true, map[string]string{"TERM": "dumb"}, look{}},
		{false, nil, look{}},
	} {
		if got := lookOf(c.terminal, func(key string) string { return c.env[key] }); got != c.want {
			t.Errorf("%+v gives %+v", c, got)
		}
	}
}

func TestStatusExitsWithTheHealth(t *testing.T) {
	f := start(t, volume.Status{Name: "well", State: volume.Attached, Health: volume.Healthy})
	for _, c := range []struct {
		state                volume.State
		health               volume.Health
		named, all, asPlugin int
	}{
		{volume.Attached, volume.Healthy, 0, 0, 0},
		{volume.Attached, volume.Degraded, 3, 3, 1},
		{volume.Attaching, volume.Down, 3, 3, 1},
		{volume.Attached, volume.Down, 4, 4, 2},
		{volume.Attached, volume.HealthFenced, 4, 4, 2},
		{volume.Attached, volume.HealthFailed, 4, 4, 2},
		{volume.Dormant, volume.Down, 4, 0, 2},
	} {
		f.set(volume.Status{Name: "db", State: c.state, Health: c.health})
		for command, want := range map[string]int{"status db": c.named, "status": c.all, "status db --check": c.asPlugin, "status db --json": 0, "list": 0} {
			if got := f.run(command); got.status != want || got.stdout == "" || got.stderr != "" {
				t.Errorf("%s, %s: lunctl %s: got %+v, want %d", c.state, c.health, command, got, want)
			}
		}
	}
}

func TestCheckIsOneLine(t *testing.T) {
	status := degraded()
	status.Reason = "a|b\nc"
	f := start(t, status, volume.Status{Name: "well", State: volume.Attached, Health: volume.Healthy, PathsUp: 2, PathsWanted: 2})
	f.expect("status --check", result{status: 1, stdout: "LUND WARNING: db is attached, degraded, 1/2 paths: a/b c | volumes=2 paths_up=3 paths_wanted=4\n"})
	f.expect("status gone --check", result{status: 2, stdout: "LUND CRITICAL: NotFound: there is no volume \"gone\"\n"})
	f.set(volume.Status{Name: "late", State: volume.Attaching, Health: volume.Down, Persistent: true})
	for command, want := range map[string]int{"status late --check": 2, "status --oops --check": 3} {
		if got := f.run(command); got.status != want {
			t.Errorf("lunctl %s: got %+v", command, got)
		}
	}
	if got := f.run("status --check " + strings.Repeat("x", 300)); got.status != 3 || !strings.HasPrefix(got.stdout, "LUND UNKNOWN: ") {
		t.Errorf("got %+v", got)
	}
}

func TestCheckDoesNotAskForAStoppedLund(t *testing.T) {
	f := start(t)
	f.stop()
	f.expect("status --check", result{status: 2, stdout: "LUND CRITICAL: Unavailable: lund is not running\n"})
}
