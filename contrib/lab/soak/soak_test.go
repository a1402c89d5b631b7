//go:build soak

package soak

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

var (
	seeds  = flag.String("seeds", "1,2,3,4", "one run for each")
	faults = lab.CountFlag("faults", 125, "least faults in a run")
	cycles = lab.CountFlag("cycles", 125, "least attach and detach cycles in a run")
)

// rideOut outlasts any series of faults, so no I/O error is ever excused.
const rideOut = "10m"

var shared *lab.Lab

func TestMain(m *testing.M) { lab.Main(m, lab.Options{}, &shared) }

func TestSoak(t *testing.T) {
	var all []uint64
	for text := range strings.SplitSeq(*seeds, ",") {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("-seeds takes whole numbers with commas between them, and %q is not one", text)
		}
		all = append(all, seed)
	}
	for i, seed := range all {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { soak(t, seed, i == len(all)-1) })
	}
}

// volume is a LUN that has a name on some host.
type volume struct {
	name   string
	target *lab.Target
	lun    int
}

func (v volume) device() string  { return "/dev/lund/" + v.name }
func (v volume) disk() *lab.Disk { return v.target.Disk(v.lun) }

func portalFlags(portals []string) (flags []string) {
	for _, portal := range portals {
		flags = append(flags, "--portal", portal)
	}
	return flags
}

func (v volume) attach(portals []string, flags ...string) []string {
	args := []string{"lunctl", "attach", v.name, "--target", v.target.IQN, "--lun", fmt.Sprint(v.lun), "--ride-out", rideOut}
	return slices.Concat(args, portalFlags(portals), flags)
}

// standing is a volume that has a writer from the first fault to the last.
type standing struct {
	volume
	host   *lab.Host
	writer *lab.Writer
}

func soak(t *testing.T, seed uint64, last bool) {
	r := newRun(t, seed)
	common := r.scene.NewTarget(lab.TargetSpec{LUNs: []int{0, 1, 2, 3, 4}})
	r.targets = []*lab.Target{common}
	separate := func(name string) volume {
		r.targets = append(r.targets, r.scene.NewTarget(lab.TargetSpec{}))
		return volume{name, r.targets[len(r.targets)-1], 0}
	}
	var all []*standing
	for i, h := range r.hosts {
		all = append(all, &standing{volume: volume{"common", common, i}, host: h}, &standing{volume: separate("separate"), host: h})
		r.cast(churn(h, volume{"passing-lun", common, 2 + i}))
		r.cast(churn(h, separate("passing-target")))
	}
	r.cast(contest(volume{"contested", common, 4}))
	r.cast(nemesis)
	r.cast(drainer)

	watch := r.watchGrowth()
	var vaults []*vault
	for _, h := range r.hosts {
		vaults = append(vaults, newVault(h, separate("vault")))
		r.cast(vaults[len(vaults)-1].tend)
	}
	for _, s := range all {
		s.host.Must(s.attach(s.target.Portals, "--persistent")...)
		r.await(s.host, s.name, "healthy", status.healthy)
		s.writer = s.host.StartWriter(s.device())
	}
	watch.begin()

	for r.act = 1; r.act <= acts; r.act++ {
		r.perform(func() {
			for _, s := range all {
				if stats := s.writer.Stats(); stats.Errors > 0 {
					t.Fatalf("%s: the writer on %s saw an error: %s", s.host.Name(), s.name, stats.FirstError)
				}
			}
		})
		for _, h := range r.hosts {
			r.checkNoCrash(h)
		}
		if r.act < acts {
			r.reboot(slices.DeleteFunc(slices.Clone(all), func(s *standing) bool { return s.host == r.spared }), vaults[1])
		}
	}

	t.Log("the faults have ended; waiting for every volume to recover, which may take five minutes")
	for _, s := range all {
		r.await(s.host, s.name, "whole", status.whole)
		// lund calls a path flapping for five minutes after its faults. To sit that out once is enough.
		if last {
			r.await(s.host, s.name, "healthy", status.healthy)
		}
	}
	watch.check()
	for _, s := range all {
		stats := s.writer.Finish()
		s.disk().CheckWrites(stats)
		t.Logf("%s on %s: %d writes, the longest %.0f s", s.name, s.host.Name(), stats.Writes, stats.LongestStall.Seconds())
		s.host.Must("lunctl", "detach", s.name)
	}
	for _, v := range vaults {
		v.host.Must(v.visit()...)
		v.host.Must("lunctl", "detach", v.name, "--unmount")
	}
	for _, h := range r.hosts {
		h.CheckClean(nil)
		r.checkNoCrash(h)
	}
	for _, target := range r.targets {
		r.scene.Until(target.IQN+" to have no session", func() bool { return target.SessionCount() == 0 })
	}
	for _, what := range slices.Sorted(maps.Keys(r.counts)) {
		t.Logf("%5d %s", r.counts[what], what)
	}
}

// reboot restarts the second host under its writers, with one portal down, and has them go on.
func (r *run) reboot(volumes []*standing, vault *vault) {
	var acknowledged []lab.WriterStats
	for _, s := range volumes {
		acknowledged = append(acknowledged, s.writer.Stats())
	}
	vault.host.Must(vault.visit()...)
	if r.act == 1 {
		r.note("loss of power")
		r.second.PowerLoss()
		r.counts["losses of power"]++
	} else {
		r.note("reboot")
		r.second.PowerOff()
		r.counts["reboots"]++
	}
	late := r.targets[0].Portals[(int(r.seed)+r.act)%lab.Networks]
	r.targets[0].StopPortal(late)
	r.second.Boot()
	r.await(vault.host, vault.name, "healthy", status.healthy)
	r.targets[0].StartPortal(late)
	vault.host.Must(vault.visit()...)
	for i, s := range volumes {
		r.await(s.host, s.name, "whole", status.whole)
		s.disk().CheckWrites(acknowledged[i])
		r.counts["writes checked after a boot"] += acknowledged[i].Writes
		s.writer = s.host.StartWriter(s.device())
	}
}

// checkNoCrash is needed because systemd restarts lund, and callers repeat what it did not answer.
func (r *run) checkNoCrash(h *lab.Host) {
	kills := 0
	for line := range strings.Lines(h.Journal("--output=cat", "UNIT=lund.service")) {
		if !strings.Contains(line, "Main process exited") {
			continue
		}
		kills++
		if !strings.Contains(line, "status=9/KILL") {
			r.t.Fatalf("lund on %s has died by itself: %s", h.Name(), line)
		}
	}
	if kills == 0 && h != r.spared && r.act == 1 && r.counts[countFaults+": lund killed"] > 1 {
		r.t.Fatalf("the journal of %s shows no kill of lund, so it would show no crash either", h.Name())
	}
}
