package bench

import (
	"slices"
	"testing"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/contrib/lab"
)

var peers = []job.Contender{job.Gobrick, job.OSBrick}

// bothPaths is what a contender must bring up of two. gobrick stops scanning once it has a map, and so now and then
// never adds the slower path. To excuse it can only shorten its time.
func bothPaths(who job.Contender) int {
	if who == job.Gobrick {
		return 1
	}
	return 2
}

// race has lund and the peers take turns.
func race(b *testing.B, lundRounds, peerRounds int, do func(track, job.Contender) job.Result) times {
	all := times{}
	for round := range max(lundRounds, peerRounds) {
		for _, who := range append([]job.Contender{job.Lund}, peers...) {
			if who == job.Lund && round < lundRounds || who != job.Lund && round < peerRounds {
				turn(b, who, func(t track) { all.add(who, do(t, who).All) })
			}
		}
	}
	return all
}

func BenchmarkColdAttach(b *testing.B) {
	attaches, detaches, late, back := times{}, times{}, times{}, times{}
	attachCPU, detachCPU := profile{}, profile{}
	for range *rounds {
		for _, who := range slices.Concat([]job.Contender{job.Lund, job.Exclusive, job.Bare}, peers) {
			turn(b, who, func(t track) {
				r := t.do(job.Job{Who: who, Volumes: t.newVolumes("v", 1, twoPortals), Detach: true})
				attaches.add(who, r.All)
				detaches.add(who, r.Detaches...)
			})
		}
		turn(b, "profile", func(t track) {
			volumes, before := t.newVolumes("v", 1, twoPortals), t.usage()
			t.do(job.Job{Who: job.Lund, Volumes: volumes})
			attached := t.usage()
			t.Must("lunctl", "detach", volumes[0].Name)
			t.Must("udevadm", "settle")
			attachCPU.add(attached.since(before), 1)
			detachCPU.add(t.usage().since(attached), 1)
		})
		turn(b, "link-up", func(t track) {
			link := t.Link(2)
			j := job.Job{Who: job.Lund, Volumes: t.newVolumes("v", 1, twoPortals), Raise: link.Device}
			link.Down()
			late.add(job.Lund, t.do(j).Raise)

			link.Down()
			t.scene.Until("the path to fail", func() bool { return t.Run("sh", "-c", "dmsetup status | grep -q ' F '").Code == 0 })
			back.add(job.Lund, t.do(j).Raise)
		})
	}
	own := []rival{{"its cold attach", attaches[job.Lund]}}
	report.add(b,
		row{work: "cold attach, 2 portals", unit: "s", lund: attaches[job.Lund], rivals: append(attaches.of(peers...), attaches.of(job.Bare)...), goal: 0.6},
		row{work: "the same, `exclusive`", unit: "s", lund: attaches[job.Exclusive], rivals: attaches.of(peers...), goal: 0.6},
		row{work: "detach, logout included", unit: "s", lund: detaches[job.Lund], rivals: detaches.of(job.Bare), goal: 1.25},
		attachCPU.row("CPU for a cold attach"),
		detachCPU.row("CPU for a detach"),
		row{work: "link up to a new path in use", unit: "s", lund: late[job.Lund], rivals: own, goal: 1},
		row{work: "link up to a failed path in use again", unit: "s", lund: back[job.Lund], rivals: own, goal: 1},
	)
}

func BenchmarkAnotherLUN(b *testing.B) {
	cpu := profile{}
	all := race(b, *rounds, *rounds, func(t track, who job.Contender) job.Result {
		target := t.scene.NewTarget(lab.TargetSpec{Portals: twoPortals})
		first := job.Volume{Name: "first", Target: target.IQN, Portals: twoPortals}
		t.do(job.Job{Who: who, Volumes: []job.Volume{first}, Paths: bothPaths(who)})
		t.scene.Until("both sessions", func() bool { return t.loggedIn() == len(twoPortals) })
		// Only now, or a login that scans every LUN would have found it.
		target.Map(1, t.scene.NewDisk(lab.DiskSpec{}))
		second := job.Volume{Name: "second", Target: target.IQN, Portals: twoPortals, LUN: 1}
		if who == job.Lund {
			before := t.usage()
			defer func() { cpu.add(t.usage().since(before), 1) }()
		}
		return t.do(job.Job{Who: who, Volumes: []job.Volume{second}})
	})
	report.add(b, row{work: "another LUN on sessions that are up", unit: "s", lund: all[job.Lund], rivals: all.of(peers...), goal: 0.5},
		cpu.row("CPU for another LUN"))
}

func BenchmarkSilentPortal(b *testing.B) {
	all := race(b, *rounds, *slowRounds, func(t track, who job.Contender) job.Result {
		volumes := t.newVolumes("v", 1, []string{lab.Portal1, lab.Portal2, lab.Portal3})
		t.Link(1).Cut()
		return t.do(job.Job{Who: who, Volumes: volumes})
	})
	report.add(b, row{work: "attach with the first of 3 portals silent", unit: "s", lund: all[job.Lund], rivals: all.of(peers...), goal: 0.2})
}

func BenchmarkTwentyTargets(b *testing.B) {
	const n = 20
	cpu := profile{}
	all := race(b, *slowRounds, *slowRounds, func(t track, who job.Contender) job.Result {
		j := job.Job{Who: who, Volumes: t.newVolumes("v", n, twoPortals), AtOnce: true, Paths: bothPaths(who)}
		if who == job.Lund {
			before := t.usage()
			defer func() { cpu.add(t.usage().since(before), n) }()
		}
		return t.do(j)
	})
	report.add(b, row{work: "20 targets at once, all paths up", unit: "s", lund: all[job.Lund], rivals: all.of(peers...), goal: 0.35},
		cpu.row("the same: CPU for each attach"))
}
