package bench

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/contrib/lab"
)

// idleWindow covers two of lund's routine checks of every volume.
const idleWindow = time.Minute

// fullHost has many volumes, with two paths each.
type fullHost struct {
	track
	kind    string
	targets []*lab.Target
	devices []string
}

func BenchmarkFullHost(b *testing.B) {
	h := fill(begin(b), job.Lund, 1, "LUNs of one target")
	h.idle(false)
	h.restart()
	h.list()
}

// BenchmarkFullHostOfTargets is for the arrays that give each volume a target, and so two sessions, of its own.
func BenchmarkFullHostOfTargets(b *testing.B) {
	h := fill(begin(b), job.Lund, *volumes, "targets")
	h.idle(false)
	h.restartArray()
}

func BenchmarkFullExclusiveHost(b *testing.B) {
	fill(begin(b), job.Exclusive, 1, "`exclusive` LUNs").idle(true)
}

func fill(t track, who job.Contender, targets int, kind string) fullHost {
	h := fullHost{track: t, kind: fmt.Sprint(*volumes, " ", kind)}
	var all []job.Volume
	for i := range *volumes {
		if i < targets {
			h.targets = append(h.targets, t.scene.NewTarget(lab.TargetSpec{Portals: twoPortals, LUNs: []int{}}))
		}
		target, lun := h.targets[i%targets], i/targets
		target.Map(lun, t.scene.NewDisk(lab.DiskSpec{}))
		all = append(all, job.Volume{Name: fmt.Sprint("v", i), Target: target.IQN, Portals: twoPortals, LUN: lun})
	}
	t.timed("systemctl", "restart", "lund") // so that it has no memory of earlier rows
	t.scene.Defer(func() {
		t.Exec(lab.Command{Args: []string{"sh", "-ec", `ls /dev/lund | xargs -r -P 4 -n 1 lunctl detach`}, Timeout: time.Hour})
	})
	before := t.usage()
	r := t.do(job.Job{Who: who, Volumes: all, Paths: 2})
	ten := min(10, len(r.Attaches))
	report.add(t.b, row{
		work: h.kind + ": the last ten attaches", unit: "s", lund: seconds(r.Attaches[len(r.Attaches)-ten:]...),
		rivals: []rival{{"the first ten", seconds(r.Attaches[:ten]...)}}, goal: 1.5,
	}, profile{}.add(before, t.usage(), float64(len(all))).row(h.kind+": CPU for each attach"))
	h.devices = r.Devices
	return h
}

func (h fullHost) idle(noGoal bool) {
	before := h.usage()
	time.Sleep(idleWindow)
	after := h.usage()
	work, window := h.kind+", idle: ", after.uptime-before.uptime
	report.add(h.b,
		row{work: work + "resident", unit: "MB", lund: samples{after.resident}, goal: 40, noGoal: noGoal},
		row{work: work + "of one core", unit: "%", lund: samples{100 * (after.cpu[lundUnit] - before.cpu[lundUnit]) / window}, goal: 1, noGoal: noGoal},
		row{work: work + "page faults of child processes", lund: samples{after.childFaults - before.childFaults}, goal: 0},
		row{work: work + "SCSI commands a second, with multipathd's", lund: samples{(after.commands - before.commands) / window}, noGoal: true},
	)
}

var activePath = regexp.MustCompile(`\d+:\d+ A `)

func (h fullHost) restartArray() {
	const patience = 10 * time.Minute
	paths := 2 * len(h.devices)
	await := func(what string, want int, count func() int) {
		h.scene.Within(patience, fmt.Sprint(want, " ", what), func() error {
			if got := count(); got != want {
				time.Sleep(time.Second) // each count is dear
				return fmt.Errorf("there are %d", got)
			}
			return nil
		})
	}
	active := func() int { return len(activePath.FindAllString(h.Must("dmsetup", "status"), -1)) }
	everyPortal := func(verb func(*lab.Target, string)) {
		for _, target := range h.targets {
			for _, portal := range twoPortals {
				verb(target, portal)
			}
		}
	}
	everyPortal((*lab.Target).StopPortal)
	await("paths in use", 0, active)
	h.Exec(lab.Command{Args: []string{"udevadm", "settle"}, Timeout: patience})

	before, began := h.usage(), time.Now()
	everyPortal((*lab.Target).StartPortal)
	started := time.Since(began)
	await("sessions", 2*len(h.targets), h.loggedIn)
	loggedIn := time.Since(began)
	await("paths in use", paths, active)
	work := h.kind + ", the array restarts: "
	report.add(h.b,
		row{work: work + "its last portal is up", unit: "s", lund: seconds(started), noGoal: true},
		row{work: work + "every session is back", unit: "s", lund: seconds(loggedIn), noGoal: true},
		row{work: work + "every path is in use", unit: "s", lund: seconds(time.Since(began)), noGoal: true},
		profile{}.add(before, h.usage(), float64(paths)).row(work+"CPU for each path"),
	)
}

func (h fullHost) restart() {
	t := h.track
	sessions := t.SessionIDs("")
	writer := t.StartWriter(h.devices[0])
	before := t.usage()
	var ready samples
	for range *rounds {
		t.Must("systemctl", "reset-failed", "lund")
		ready = append(ready, t.timed("systemctl", "restart", "lund").Seconds())
		t.do(job.Job{Who: job.Lund}) // waits until lund has caught up
	}
	uevents := t.usage().uevents - before.uevents // a map that is suspended or loses a path causes one
	stall := writer.Finish().LongestStall
	logins := slices.DeleteFunc(t.SessionIDs(""), func(id int) bool { return slices.Contains(sessions, id) })
	report.add(t.b,
		row{work: "restart there: stop, start and ready", unit: "s", lund: ready, goal: 5},
		row{work: "restart there: logins", lund: samples{float64(len(logins))}, goal: 0},
		row{work: "restart there: uevents", lund: samples{uevents}, goal: 0},
		row{work: "restart there: a writer's longest write", unit: "s", lund: seconds(stall), noGoal: true},
	)
}

func (h fullHost) list() {
	t := h.track
	list := func() float64 { return t.timed("lunctl", "list").Seconds() }
	var idle, hung, busy samples
	for range *rounds {
		idle = append(idle, list())
	}

	t.Must("systemctl", "kill", "--signal=STOP", "multipathd")
	t.Must("lunctl", "repair")
	for range *rounds {
		hung = append(hung, list())
	}
	t.Must("systemctl", "kill", "--signal=CONT", "multipathd")

	attaches := t.start(job.Job{Who: job.Lund, Volumes: t.newVolumes("more", 5, twoPortals)})
	t.scene.Until("the first attach", func() bool { return len(t.Glob("/dev/lund/more0")) > 0 })
	for len(busy) == 0 || len(t.Glob("/dev/lund/more4")) == 0 && !attaches.Peek().Exited {
		busy = append(busy, list())
	}
	t.finish(attaches)

	against := []rival{{"idle", idle}}
	report.add(t.b,
		row{work: "`lunctl list` there, while attaches run", unit: "s", lund: busy, rivals: against, goal: 2},
		row{work: "`lunctl list` there, while multipathd hangs", unit: "s", lund: hung, rivals: against, goal: 2},
	)
}
