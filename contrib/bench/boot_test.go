package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/bench/job"
	"github.com/lund-storage/lund/contrib/lab"
)

// BenchmarkBoot runs on the second host, which can reboot. gobrick has that host to itself, once another boot has ended.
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
	work, took := fmt.Sprint(count, " persistent volumes"), t.timeToAttachAtBoot(count)
	report.add(b, profile{}.add(t.usage(), count).row(work+": CPU for each, since the boot"))
	t.Shell(`for device in /dev/lund/*; do dd if=$device of=/dev/null count=1 iflag=direct status=none; done`)

	t.Shell(`systemctl mask lund; rm /etc/multipath/conf.d/lund.conf; sync`)
	second.PowerLoss()
	second.Boot()
	t.Shell(`systemctl is-system-running --wait || true; systemctl start iscsid; mkdir -p /run/lock/iscsi`)
	if t.pathsInUse() > 0 {
		b.Fatal("lund's volumes are still there")
	}
	peer := t.do(job.Job{Who: job.Gobrick, Volumes: all, AtOnce: true})
	report.add(b, row{
		work: work + ", from lund's start at boot", unit: "s", goal: 0.35,
		lund: samples{took}, rivals: []rival{{string(job.Gobrick), seconds(peer.All)}},
	})
}

// timeToAttachAtBoot returns the seconds from lund's start until it had attached the last volume.
func (t track) timeToAttachAtBoot(count int) float64 {
	// Reading the journal again and again would slow the boot.
	t.await("links", count, func() int { return len(strings.Fields(t.Run("ls", "/dev/lund").Stdout)) })
	var attached []string
	t.await("attached volumes", count, func() int {
		attached = strings.Fields(t.Shell(`journalctl --boot --unit=lund --output=short-monotonic | sed -n 's/^\[ *\([0-9.]*\)\].* attached .*/\1/p'`))
		return len(attached)
	})
	started := t.number(t.Must("systemctl", "show", "--property=InactiveExitTimestampMonotonic", "--value", "lund")) / 1e6
	return t.number(attached[count-1]) - started
}
