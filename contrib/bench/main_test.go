package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/contrib/lab"
)

var (
	rounds     = lab.CountFlag("rounds", 5, "turns of each contender")
	slowRounds = lab.CountFlag("slow-rounds", 1, "turns of a peer where one takes minutes")
	volumes    = lab.CountFlag("volumes", 100, "volumes on the full host")
	most       = lab.CountFlag("most-volumes", 500, "volumes on the crowded host")
)

var (
	shared *lab.Lab
	report table
)

func TestMain(m *testing.M) {
	// The extra memory is for the 500 maps of BenchmarkCrowdedHost. The second host gets as many CPUs as the main one.
	shared = lab.New(lab.Options{Packages: []string{"python3-os-brick"}, Devices: []string{"-m", "6G", "-smp", "2"}})
	code := m.Run()
	shared.Close()
	report.print(os.Stdout)
	os.Exit(code)
}

var twoPortals = []string{lab.Portal1, lab.Portal2}

// track is a scene on a host that has the contender.
type track struct {
	*lab.Host
	scene *lab.Scene
	b     *testing.B
}

func begin(b *testing.B) track {
	b.Helper()
	s := shared.Begin(b)
	return equip(track{s.Host, s, b})
}

// equip gives a host the contender, and has its kernel count lund's SCSI commands.
func equip(t track) track {
	b := t.b
	const program = "/usr/local/bin/contender"
	if t.Run("test", "-x", program).Code == 0 {
		return t
	}
	binary, err := lab.ReadCheckout("build/contender")
	if err != nil {
		b.Fatal(err)
	}
	// These outlast the scene. With find_multipaths off, multipathd makes the peers' maps unasked, which is their best case.
	t.Install("contender.new", binary)
	t.Shell(`mv "$1.new" "$1"
		printf 'defaults {\n\tfind_multipaths no\n}\n' >/etc/multipath.conf
		systemctl restart multipathd
		systemctl start iscsid
		mkdir -p /run/lock/iscsi`, program)
	t.countCommands()
	// Whoever went first would pay for loading the modules and tools that all use.
	t.do(job.Job{Who: job.Bare, Volumes: t.newVolumes("warm", 1, twoPortals), Detach: true})
	return t
}

// turn gives one contender a scene of its own.
func turn(b *testing.B, who job.Contender, do func(track)) {
	b.Run(string(who), func(b *testing.B) {
		t := begin(b)
		if who == job.Bare || slices.Contains(peers, who) {
			// lund would spend their CPU on hearing of their disks.
			t.Must("systemctl", "stop", "lund")
			t.scene.Defer(func() { t.Must("systemctl", "start", "lund") })
		}
		do(t)
	})
}

// newVolumes makes targets with one LUN each.
func (t track) newVolumes(prefix string, n int, portals []string) (all []job.Volume) {
	for i := range n {
		target := t.scene.NewTarget(lab.TargetSpec{Portals: portals})
		all = append(all, job.Volume{Name: fmt.Sprint(prefix, i), Target: target.IQN, Portals: portals})
	}
	return all
}

func (t track) start(j job.Job) *lab.Process {
	t.b.Helper()
	text, err := json.Marshal(j)
	if err != nil {
		t.b.Fatal(err)
	}
	return t.StartCommand(lab.Command{Args: []string{"contender"}, Stdin: string(text), Timeout: time.Hour})
}

func (t track) finish(p *lab.Process) (result job.Result) {
	t.b.Helper()
	r := p.Wait()
	if err := json.Unmarshal([]byte(r.Stdout), &result); r.Code != 0 || err != nil {
		t.b.Fatal(r)
	}
	t.b.ReportMetric(float64(result.All), "ns/op")
	return result
}

func (t track) do(j job.Job) job.Result {
	t.b.Helper()
	return t.finish(t.start(j))
}

// loggedIn counts the sessions that are up.
func (t track) loggedIn() int {
	return strings.Count(t.Shell("cat /sys/class/iscsi_session/*/state"), "LOGGED_IN")
}

// timed returns how long a command takes, by the guest's clock.
func (t track) timed(args ...string) time.Duration {
	t.b.Helper()
	r := t.Run(args...)
	if r.Code != 0 {
		t.b.Fatal(r)
	}
	return r.Took
}
