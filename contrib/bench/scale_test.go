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
	who     job.Contender
	kind    string
	targets []*lab.Target
	volumes []job.Volume
	devices []string // of those that are attached
}

func BenchmarkFullHost(b *testing.B) {
	h := newFullHost(begin(b), job.Lund, *volumes, 1, "LUNs of one target")
	h.fill()
	h.reportIdling(1)
	h.restart()
	h.list()
}

// BenchmarkFullHostOfTargets is for the arrays that give each volume a target, and so two sessions, of its own.
func BenchmarkFullHostOfTargets(b *testing.B) {
	h := newFullHost(begin(b), job.Lund, *volumes, *volumes, "targets")
	h.fill()
	h.reportIdling(1)
	h.restartArray()
}

func BenchmarkFullExclusiveHost(b *testing.B) {
	const defenceInterval = 2 // seconds
	h := newFullHost(begin(b), job.Exclusive, *volumes, 1, "`exclusive` LUNs")
	h.attachTogether(*volumes)
	used := h.reportIdling(3)
	report.add(b, row{
		work: h.kind + ", idle: reservation commands for each volume and interval", goal: 1.05, // the window may catch one round more
		lund: samples{used.reservationCommands / float64(*volumes) / (used.uptime / defenceInterval)},
	})
}

// newFullHost has the array map all the LUNs, and attaches none.
func newFullHost(t track, who job.Contender, count, targets int, kind string) *fullHost {
	t.scene.SpendGuests()
	h := &fullHost{track: t, who: who, kind: fmt.Sprint(count, " ", kind)}
	for i := range count {
		if i < targets {
			h.targets = append(h.targets, t.scene.NewTarget(lab.TargetSpec{Portals: twoPortals, LUNs: []int{}}))
		}
		target, lun := h.targets[i%targets], i/targets
		target.Map(lun, t.scene.NewDisk(lab.DiskSpec{}))
		h.volumes = append(h.volumes, job.Volume{Name: fmt.Sprint("v", i), Target: target.IQN, Portals: twoPortals, LUN: lun})
	}
	t.timed("systemctl", "restart", "lund") // so that it has no memory of earlier rows
	return h
}

// attach takes the next n volumes.
func (h *fullHost) attach(n int, atOnce bool) (job.Result, usage) {
	before := h.usage()
	r := h.do(job.Job{Who: h.who, Volumes: h.volumes[len(h.devices):][:n], Paths: 2, AtOnce: atOnce})
	h.devices = append(h.devices, r.Devices...)
	return r, h.usage().since(before)
}

// attachTogether is the quick way to a number of volumes.
func (h *fullHost) attachTogether(total int) {
	const batch = 50
	for len(h.devices) < total {
		r, used := h.attach(min(batch, total-len(h.devices)), true)
		fmt.Printf("%d volumes are attached, the last %d in %s; seconds of CPU: %s\n", len(h.devices), len(r.Devices), r.All.Round(time.Second), used.describeCPU())
	}
}

// fill attaches the first ten and the last ten one after another.
func (h *fullHost) fill() {
	ten := min(10, len(h.volumes)/2)
	first, firstUsed := h.attach(ten, false)
	h.attachTogether(len(h.volumes) - ten)
	last, lastUsed := h.attach(ten, false)
	each := func(total float64) samples { return samples{total / float64(ten)} }
	against := func(s samples) []rival { return []rival{{"the first ten", s}} }
	work := h.kind + ", the last ten attaches: "
	report.add(h.b,
		row{work: work + "time", unit: "s", lund: seconds(last.Attaches...), rivals: against(seconds(first.Attaches...)), goal: 1.5},
		row{work: work + "lund's CPU", unit: "s", lund: each(lastUsed.cpu[lundUnit]), rivals: against(each(firstUsed.cpu[lundUnit])), goal: 1.3},
		row{work: work + "lund's SCSI commands", lund: each(lastUsed.commands), rivals: against(each(firstUsed.commands)), goal: 1.3},
		profile{}.add(lastUsed, float64(ten)).row(work+"all CPU"),
	)
}

func (h *fullHost) idle() usage {
	before := h.usage()
	time.Sleep(idleWindow)
	return h.usage().since(before)
}

// reportIdling takes the goal for lund's CPU, as a multiple of multipathd's.
func (h *fullHost) reportIdling(goal float64) usage {
	used, work := h.idle(), h.kind+", idle: "
	report.add(h.b,
		row{work: work + "of one core", unit: "%", lund: used.percent(lundUnit), rivals: []rival{{"multipathd", used.percent("multipathd")}}, goal: goal},
		row{work: work + "resident", unit: "MB", lund: samples{used.resident}, goal: 40},
		row{work: work + "page faults of child processes", lund: samples{used.childFaults}, goal: 0},
		row{work: work + "lund's SCSI commands a second", lund: samples{used.commands / used.uptime}, noGoal: true},
	)
	return used
}

var activePath = regexp.MustCompile(`\d+:\d+ A `)

// patience is for anything that concerns every volume.
const patience = 20 * time.Minute

func (t track) await(what string, want int, count func() int) {
	t.scene.Within(patience, fmt.Sprint(want, " ", what), func() error {
		began := time.Now()
		got := count()
		if got != want {
			time.Sleep(time.Second + 2*time.Since(began)) // each count is dear
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}

func (t track) pathsInUse() int {
	return len(activePath.FindAllString(t.Must("dmsetup", "status"), -1))
}

func (h *fullHost) restartArray() {
	paths := 2 * len(h.devices)
	everyPortal := func(verb func(*lab.Target, string)) {
		for _, target := range h.targets {
			for _, portal := range twoPortals {
				verb(target, portal)
			}
		}
	}
	everyPortal((*lab.Target).StopPortal)
	h.await("paths in use", 0, h.pathsInUse)
	h.Exec(lab.Command{Args: []string{"udevadm", "settle"}, Timeout: patience})

	before, began := h.usage(), time.Now()
	everyPortal((*lab.Target).StartPortal)
	started := time.Since(began)
	h.await("sessions", 2*len(h.targets), h.loggedIn)
	loggedIn := time.Since(began)
	h.await("paths in use", paths, h.pathsInUse)
	work := h.kind + ", the array restarts: "
	report.add(h.b,
		row{work: work + "its last portal is up", unit: "s", lund: seconds(started), noGoal: true},
		row{work: work + "every session is back", unit: "s", lund: seconds(loggedIn), noGoal: true},
		row{work: work + "every path is in use", unit: "s", lund: seconds(time.Since(began)), noGoal: true},
		profile{}.add(h.usage().since(before), float64(paths)).row(work+"CPU for each path"),
	)
}

func (h *fullHost) restart() {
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

func (h *fullHost) list() {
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
