package lunplan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	wwid = "3600a"
	size = 1 << 30
)

// A change turns a sound volume into the one that a case is about.
type change func(*State)

// sound is an attached volume with the paths a and b in its map.
func sound(changes ...change) *State {
	rideOut, now := volume.RideOut(time.Minute), time.Unix(1e9, 0)
	s := &State{
		Now: now, Intent: layer.Intent{Goal: layer.Up}, Steps: reconcile.History{},
		Memory: Memory{WWID: wwid, RideOut: &rideOut},
		Record: records.Record{
			Phase: records.Attached, Established: true, Spec: volume.Spec{RideOut: rideOut},
			LUN: records.LUN{WWID: wwid, Size: size, Mapped: true}, Presence: records.Presence{IdentityConfirmed: true},
		},
		Map: &host.Map{Device: "dm-3", Size: size, Queueing: true, Paths: map[string]host.MapPath{}},
	}
	for i, id := range []string{"a", "b"} {
		portal := volume.Portal{Host: fmt.Sprint("192.0.2.", i+1), Port: 3260}
		s.Paths = append(s.Paths, Path{
			ID: id, Wanted: true, Record: records.Path{Portal: portal, Address: portal.Address(), RegisteredOn: i + 1},
			Session: &host.Session{ID: i + 1, Iface: host.PlainIface, Up: true},
			Disk:    &host.Disk{Name: "sd" + id, Instance: uint64(i + 1), WWID: wwid, Size: size, Settled: true},
			Memory:  PathMemory{Identity: &host.Identity{WWID: wwid, Size: size}, IdentifiedAt: now, Order: NoOrder},
		})
		s.Map.Paths["sd"+id] = host.MapPath{Active: true}
	}
	for _, apply := range changes {
		apply(s)
	}
	s.Diagnose()
	return s
}

func noPaths(s *State) { s.Paths = nil }

// These concern path a.

func noSession(s *State) {
	s.Paths[0].Session = nil
	noDisk(s)
}

func noDisk(s *State) {
	s.Paths[0].Disk = nil
	outsideMap(s)
}

func outsideMap(s *State) { delete(s.Map.Paths, "sda") }

func sessionDown(s *State) {
	s.Paths[0].Session.Up = false
	unidentified(s)
}

func unidentified(s *State) { s.Paths[0].Memory.Identity = nil }
func longAgo(s *State)      { s.Paths[0].Memory.IdentifiedAt = s.Now.Add(-time.Minute) }
func anotherLUN(s *State)   { s.Paths[0].Memory.Identity.WWID = "3600b" }
func unwanted(s *State)     { s.Paths[0].Wanted = false }
func keyless(s *State)      { s.Paths[0].Record.RegisteredOn = 0 }
func registering(s *State)  { s.Paths[0].Record.Registering = true }

func keptFailed(s *State) {
	s.Paths[0].Memory.Order, s.Map.Paths["sda"] = OrderInForce, host.MapPath{}
}

func exclusive(s *State) {
	s.Record.Spec.Exclusive, s.Record.Presence.Key, s.MapHidden = true, 1, true
	s.Barrier = &host.Barrier{Device: "dm-4", Size: size}
}

func unreserved(s *State) { s.Record.Presence.Key, s.Barrier, s.Map = 0, nil, nil }
func suspended(s *State)  { s.Barrier.Suspended = true }
func noBarrier(s *State)  { s.Barrier = nil }
func noMap(s *State)      { s.Map = nil }
func fenced(s *State)     { s.Record.LUN.Fenced = "lund host 0002" }
func detaching(s *State)  { s.Record.Phase, s.Intent.Goal = records.Detaching, layer.Down }
func shutdown(s *State)   { s.Intent.Goal = layer.Shutdown }
func forced(s *State)     { s.Record.Force = true }
func checking(s *State)   { s.Intent.DetachCheck = layer.DetachCheck{Serial: 1, Since: s.Now} }

func running(op reconcile.Op, subject string) change {
	return func(s *State) { s.Steps[reconcile.Key{Op: op, Subject: subject}] = reconcile.Attempt{Running: true} }
}

func foundOnForeignSessions(s *State) {
	s.Record.Presence.FoundMap = true
	for i := range s.Paths {
		s.Paths[i].Record.Found, s.Paths[i].Session.Iface = true, "default"
	}
}

func on(op reconcile.Op, subject string) reconcile.Key {
	return reconcile.Key{Op: op, Subject: subject}
}

func TestPlan(t *testing.T) {
	type keys = []reconcile.Key
	defence := keys{on(Defend, "a"), on(Defend, "b")}
	for name, c := range map[string]struct {
		state *State
		stage layer.Stage
		want  keys
	}{
		"a sound volume":                 {sound(), layer.Build, nil},
		"no session":                     {sound(noSession), layer.Build, keys{on(Login, "a")}},
		"no disk":                        {sound(noDisk), layer.Build, keys{on(Scan, "a")}},
		"a new disk":                     {sound(outsideMap, unidentified), layer.Build, keys{on(Identify, "a")}},
		"a confirmed disk":               {sound(outsideMap), layer.Build, keys{on(AddToMap, "")}},
		"a disk confirmed long ago":      {sound(outsideMap, longAgo), layer.Build, keys{on(Identify, "a")}},
		"a lost connection":              {sound(sessionDown), layer.Build, keys{on(FailPath, "a"), on(ReachPortal, "a")}},
		"a path that is back":            {sound(keptFailed, unidentified), layer.Build, keys{on(Identify, "a")}},
		"one that has been confirmed":    {sound(keptFailed), layer.Build, keys{on(ReinstatePath, "a")}},
		"one that is another LUN":        {sound(keptFailed, anotherLUN), layer.Build, keys{on(RemoveDisk, "a")}},
		"another LUN on a path in use":   {sound(anotherLUN), layer.Build, keys{on(FailPath, "a")}},
		"a path that has been replaced":  {sound(unwanted), layer.Build, keys{on(RemoveDisk, "a")}},
		"one whose successor is missing": {sound(unwanted, func(s *State) { s.Paths[1].Record.Incoming = true }), layer.Build, nil},
		"a new ride_out":                 {sound(func(s *State) { s.Record.Spec.RideOut++ }), layer.Build, keys{on(SetRideOut, "")}},
		"a detach that is asked for":     {sound(checking), layer.Build, keys{on(CheckDetach, "")}},

		"a sound exclusive volume":     {sound(exclusive), layer.Build, defence},
		"one with no reservation":      {sound(exclusive, unreserved), layer.Build, keys{on(Acquire, "")}},
		"one with a new session":       {sound(exclusive, keyless, noDisk), layer.Build, keys{on(Register, "a"), on(Defend, "b")}},
		"one with a disk with no key":  {sound(exclusive, keyless, suspended), layer.Build, keys{on(Defend, "b"), on(RemoveDisk, "a")}},
		"one whose key is unanswered":  {sound(exclusive, registering, suspended), layer.Build, keys{on(Register, "a"), on(Defend, "b")}},
		"one that was left suspended":  {sound(exclusive, suspended), layer.Build, append(defence, on(ResumeBarrier, ""))},
		"one that has been fenced":     {sound(exclusive, fenced, noSession), layer.Build, keys{on(FailBarrier, "")}},
		"one that cannot be read":      {sound(exclusive, noMap, noBarrier), layer.Unobserved, defence},
		"one that waits for unmounts":  {sound(exclusive, detaching), layer.Wait, defence},
		"one whose turn it is to go":   {sound(exclusive, detaching), layer.Remove, append(defence, on(RemoveBarrier, ""))},
		"one whose barrier has gone":   {sound(exclusive, detaching, noBarrier), layer.Remove, keys{on(Park, "")}},
		"one that is still defending":  {sound(exclusive, detaching, noBarrier, running(Defend, "a")), layer.Remove, nil},
		"one that is being registered": {sound(exclusive, shutdown, suspended, running(Register, "a")), layer.Unblock, defence},

		"a detach":                   {sound(detaching), layer.Remove, keys{on(RemoveMap, "")}},
		"one whose map has gone":     {sound(detaching, noMap), layer.Remove, keys{on(RemoveDisk, "a"), on(RemoveDisk, "b")}},
		"one whose paths have gone":  {sound(detaching, noMap, noPaths), layer.Remove, keys{on(AwaitMultipathd, "")}},
		"a shutdown as far on":       {sound(shutdown, noMap, noPaths), layer.Remove, keys{on(AwaitMultipathd, "")}},
		"a forced one as far on":     {sound(detaching, noMap, noPaths, forced), layer.Remove, nil},
		"one with a scan under way":  {sound(detaching, noMap, running(Scan, "a")), layer.Remove, keys{on(RemoveDisk, "b")}},
		"one of what was found":      {sound(detaching, foundOnForeignSessions), layer.Remove, keys{on(LeaveSession, "a"), on(LeaveSession, "b")}},
		"a forced one of that":       {sound(detaching, foundOnForeignSessions, forced), layer.Remove, keys{on(RemoveMap, "")}},
		"a forced one's first step":  {sound(detaching, forced), layer.Unblock, keys{on(Force, "")}},
		"a shutdown's first step":    {sound(shutdown), layer.Unblock, keys{on(StopQueueing, "")}},
		"its next":                   {sound(shutdown), layer.Remove, keys{on(FlushForShutdown, "")}},
		"a stop in an outage":        {sound(keptFailed, sessionDown), layer.HandOver, keys{on(HandBackPath, "a")}},
		"a stop as the path returns": {sound(keptFailed, unidentified), layer.HandOver, nil},
	} {
		steps, _ := c.state.Plan(c.stage)
		var got keys
		for _, step := range steps {
			got = append(got, step.Key)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestHealth(t *testing.T) {
	bothDown := func(s *State) { s.Paths[0].Session.Up, s.Paths[1].Session.Up = false, false }
	writeProtected := func(s *State) { s.Paths[1].Memory.WriteRefusal = WriteRefusal{volume.HealthFailed, "writes fail"} }
	for name, c := range map[string]struct {
		state  *State
		health volume.Health
		reason string
	}{
		"a sound volume":    {sound(), volume.Healthy, ""},
		"one path down":     {sound(sessionDown), volume.Degraded, "1 of 2 paths work"},
		"no multipathd":     {sound(func(s *State) { s.Stopped.Multipathd = true }), volume.Degraded, "multipathd is not running"},
		"an outage":         {sound(bothDown), volume.Down, "I/O is held"},
		"refused writes":    {sound(sessionDown, writeProtected), volume.HealthFailed, "writes fail"},
		"a fenced volume":   {sound(exclusive, fenced), volume.HealthFenced, "this host has lost the LUN"},
		"a foreign disk":    {sound(exclusive, func(s *State) { s.Map.Paths["sdz"] = host.MapPath{} }), volume.Degraded, "kept out of use"},
		"a failing defence": {sound(exclusive, func(s *State) { s.Defence.Failure = "no answer" }), volume.Degraded, "another host could take"},
	} {
		status := volume.Status{Health: volume.Healthy}
		c.state.Describe(&status, fencing.HostTag{})
		if status.Health != c.health || !strings.HasPrefix(status.Reason, c.reason) {
			t.Errorf("%s: it is %s: %s", name, status.Health, status.Reason)
		}
	}
}

func TestAPlainDiskWaitsForUdevOnlyUntilItIsHandedOut(t *testing.T) {
	for linked, want := range map[string]bool{"": false, "sda": true} {
		s := sound(func(s *State) {
			s.Map, s.Record.LUN.Mapped, s.Linked = nil, false, linked
			s.Paths[0].Disk.Settled = false
		})
		if s.Paths[0].Diagnosis.Works != want {
			t.Errorf("with the link to %q, the path is %+v", linked, s.Paths[0].Diagnosis)
		}
	}
}

func TestAnUnconfirmedDiskIsNeverSetRunningDuringAReload(t *testing.T) {
	s := sound(keptFailed, unidentified)
	setRunning := s.pathStep(SetRunning, s.Paths[0]).Policy
	for _, op := range []reconcile.Op{AddToMap, ResizeMap, RemoveDisk, ForgetPath} {
		reload := s.pathStep(op, s.Paths[1]).Policy
		if !waitsFor(reload, setRunning) || !waitsFor(setRunning, reload) {
			t.Errorf("%s may overlap with %s", op, SetRunning)
		}
	}
}

func waitsFor(a, b reconcile.Policy) bool {
	return slices.ContainsFunc(a.WaitsFor, func(lock reconcile.Lock) bool { return slices.Contains(b.Takes, lock) })
}

func TestAnOutageThatNoPassSawKeepsAFailedPathOutUntilItIsIdentifiedAgain(t *testing.T) {
	for outages, want := range []reconcile.Op{ReinstatePath, Identify} {
		s := sound(keptFailed, func(s *State) {
			p := &s.Paths[0]
			p.Memory.Instance, p.Session.Connection.Outages = p.Disk.Instance, outages
			p.Memory = s.Remember(*p)
		})
		if got := s.Paths[0].Diagnosis.Next; got != want {
			t.Errorf("after %d outages the next step is %q, want %q", outages, got, want)
		}
	}
}

func TestAPathThatWasAwayUnseenIsFailedIfItsMapQueues(t *testing.T) {
	for _, queues := range []bool{true, false} {
		s := sound(func(s *State) {
			p := &s.Paths[0]
			s.Map.Queueing = queues
			p.Memory.Instance, p.Session.Connection.LocalPort = p.Disk.Instance, 40002
			p.Memory = s.Remember(*p)
		})
		if p := s.Paths[0]; s.mustFail(p) != queues || p.Diagnosis.Next != Identify {
			t.Errorf("the map queues: %t; the path is failed: %t; the next step is %q", queues, s.mustFail(p), p.Diagnosis.Next)
		}
	}
}

func TestAFailureInTheMapCountsTowardsFlappingUnlessThePathIsOnStandby(t *testing.T) {
	for standby, drops := range map[bool]int{false: 1, true: 0} {
		s := sound(func(s *State) {
			s.Paths[0].Memory.Identity.Standby = standby
			s.Map.Paths["sda"] = host.MapPath{Failures: 1}
		})

		m := s.Remember(s.Paths[0])

		if m.Drops != drops || !m.Recheck {
			t.Errorf("on standby: %t; drops: %d; checked again: %t", standby, m.Drops, m.Recheck)
		}
	}
}

func TestTheWaitForUdevOutlastsARoutineCheckButNotTheDisk(t *testing.T) {
	unsettled := func(s *State) { s.Paths[0].Disk.Settled = false }
	checkDue := func(s *State) { s.Paths[0].Memory.Recheck = true }
	if !sound(outsideMap, unsettled, checkDue).StillMatters(on(TriggerUdev, "a")) {
		t.Error("a check makes lund forget how long udev has had")
	}
	if sound(noDisk).StillMatters(on(TriggerUdev, "a")) {
		t.Error("the next disk would inherit the wait")
	}
}
