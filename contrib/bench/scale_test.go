package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/contrib/lab"
)

// idleWindow covers two of lund's routine checks of every volume.
const idleWindow = time.Minute

// BenchmarkFullHost gives each volume a target of its own, which is the dearer kind of array.
func BenchmarkFullHost(b *testing.B) {
	t := begin(b)
	full := fmt.Sprintf("%d volumes × 2 paths", *volumes)
	r := t.fill(job.Lund)
	ten := min(10, len(r.Attaches))
	report.add(b, row{
		work: full + ": the last ten attaches", unit: "s", lund: seconds(r.Attaches[len(r.Attaches)-ten:]...),
		rivals: []rival{{"the first ten", seconds(r.Attaches[:ten]...)}}, goal: 1.5,
	})
	t.idle("that host idle", false)
	t.restart(r.Devices[0])
	t.list()
}

func BenchmarkFullExclusiveHost(b *testing.B) {
	t := begin(b)
	t.fill(job.Exclusive)
	t.idle("idle, every volume `exclusive`", true)
}

func (t track) fill(who job.Contender) job.Result {
	t.timed("systemctl", "restart", "lund") // so that it has no memory of earlier rows
	t.scene.Defer(func() {
		t.Exec(lab.Command{Args: []string{"sh", "-ec", `ls /dev/lund | xargs -r -P 4 -n 1 lunctl detach`}, Timeout: time.Hour})
	})
	return t.do(job.Job{Who: who, Volumes: t.newVolumes("v", *volumes, twoPortals), Paths: 2})
}

// usage is what lund's process has used so far.
type usage struct {
	uptime, cpu time.Duration
	resident    float64 // MB
	childFaults float64 // rises with every child that has ended
}

func (t track) usage(pid string) usage {
	t.b.Helper()
	number := func(text string) float64 {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil {
			t.b.Fatal(err)
		}
		return n
	}
	u := usage{uptime: time.Duration(number(strings.Fields(t.ReadFile("/proc/uptime"))[0]) * float64(time.Second))}
	_, cpu, _ := strings.Cut(t.ReadFile("/sys/fs/cgroup/system.slice/lund.service/cpu.stat"), "usage_usec")
	u.cpu = time.Duration(number(strings.Fields(cpu)[0])) * time.Microsecond
	const cminflt, rss, page = 10, 23, 4096 // proc(5), counted from 0
	stat := strings.Fields(t.ReadFile("/proc/" + pid + "/stat"))
	u.childFaults, u.resident = number(stat[cminflt]), number(stat[rss])*page/1e6
	return u
}

func (t track) idle(work string, noGoal bool) {
	pid := t.Must("systemctl", "show", "--property=MainPID", "--value", "lund")
	before := t.usage(pid)
	time.Sleep(idleWindow)
	after := t.usage(pid)
	share := 100 * float64(after.cpu-before.cpu) / float64(after.uptime-before.uptime)
	report.add(t.b,
		row{work: work + ": resident", unit: "MB", lund: samples{after.resident}, goal: 40, noGoal: noGoal},
		row{work: work + ": of one core", unit: "%", lund: samples{share}, goal: 1, noGoal: noGoal},
		row{work: work + ": page faults of child processes", lund: samples{after.childFaults - before.childFaults}, goal: 0},
	)
}

func (t track) restart(device string) {
	sessions := t.SessionIDs("")
	writer := t.StartWriter(device)
	var ready samples
	for range *rounds {
		t.Must("systemctl", "reset-failed", "lund")
		ready = append(ready, t.timed("systemctl", "restart", "lund").Seconds())
		t.do(job.Job{Who: job.Lund}) // waits until lund has caught up
	}
	stall := writer.Finish().LongestStall
	logins := slices.DeleteFunc(t.SessionIDs(""), func(id int) bool { return slices.Contains(sessions, id) })
	report.add(t.b,
		row{work: "restart there: stop, start and ready", unit: "s", lund: ready, goal: 5},
		row{work: "restart there: logins", lund: samples{float64(len(logins))}, goal: 0},
		row{work: "restart there: a writer's longest write", unit: "s", lund: seconds(stall), noGoal: true},
	)
}

func (t track) list() {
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
