package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/contrib/lab"
)

// BenchmarkBoot runs on the second host, which can reboot. gobrick has that host to itself, long after its boot.
func BenchmarkBoot(b *testing.B) {
	const count = 50
	s := shared.Begin(b)
	s.SpendGuests()
	second := s.SecondHost()
	t := equip(track{second.Host, s, b})
	target := s.NewTarget(lab.TargetSpec{Portals: twoPortals, LUNs: []int{}})
	var all []job.Volume
	for lun := range count {
		target.Map(lun, s.NewDisk(lab.DiskSpec{}))
		all = append(all, job.Volume{Name: fmt.Sprint("v", lun), Target: target.IQN, Portals: twoPortals, LUN: lun})
	}
	t.do(job.Job{Who: job.Persistent, Volumes: all, AtOnce: true})

	second.Reboot()

	var attached []string
	t.await("attached volumes", count, func() int {
		attached = strings.Fields(t.Shell(`journalctl --boot --unit=lund --output=short-monotonic | sed -n 's/^\[ *\([0-9.]*\)\].* attached .*/\1/p'`))
		return len(attached)
	})
	started := t.number(t.Must("systemctl", "show", "--property=InactiveExitTimestampMonotonic", "--value", "lund")) / 1e6
	t.Shell(`for device in /dev/lund/*; do dd if=$device of=/dev/null count=1 iflag=direct status=none; done`)

	t.Exec(lab.Command{Args: []string{"sh", "-ec", `ls /dev/lund | xargs -P 10 -n 1 lunctl detach; systemctl stop lund`}, Timeout: patience})
	if t.pathsInUse() > 0 {
		b.Fatal("lund's volumes are still there")
	}
	peer := t.do(job.Job{Who: job.Gobrick, Volumes: all, AtOnce: true})
	report.add(b, row{
		work: fmt.Sprint(count, " persistent volumes, from lund's start at boot"), unit: "s", goal: 0.35,
		lund: samples{t.number(attached[count-1]) - started}, rivals: []rival{{string(job.Gobrick), seconds(peer.All)}},
	})
}
