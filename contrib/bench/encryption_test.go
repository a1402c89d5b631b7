package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// BenchmarkEncryptedVolumes has lund bring up many declared volumes as it starts, as it does at boot.
func BenchmarkEncryptedVolumes(b *testing.B) {
	const (
		count       = 50
		declaration = "target = %q\nportals = [%q]\nlun = %d\npassphrase_file = \"/root/passphrase\"\n"
	)
	t := begin(b)
	target := t.scene.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	t.WriteFile("/root/passphrase", "words", 0o600)
	t.Must("lunctl", "attach", "first", "--target", target.IQN, "--portal", lab.Portal1, "--lun", "0", "--passphrase-file", "/root/passphrase", "--format")
	t.Must("lunctl", "detach", "first")
	keyslotKiB := t.Shell(`cryptsetup luksDump "$1" | awk '$1 == "Memory:" { print $2 }'`, target.Disk(0).File)

	t.Must("systemctl", "stop", "lund")
	t.scene.Defer(func() { t.Must("systemctl", "reload", "lund") })
	for lun := 1; lun <= count; lun++ {
		disk := t.scene.NewDisk(lab.DiskSpec{})
		t.Shell(`dd if="$1" of="$2" bs=512K count=1 conv=notrunc status=none`, target.Disk(0).File, disk.File)
		target.Map(lun, disk)
		t.WriteFile(fmt.Sprintf("/etc/lund/volumes.d/v%d.toml", lun), fmt.Sprintf(declaration, target.IQN, lab.Portal1, lun), 0o600)
	}
	t.Must("systemctl", "start", "lund")
	t.scene.Within(30*time.Minute, "every decrypted device", func() error {
		open := len(t.Glob("/dev/mapper/lund-luks-*"))
		if open < count {
			time.Sleep(time.Second) // counting takes CPU from the guest
			return fmt.Errorf("there are %d", open)
		}
		return nil
	})

	peakBytes := t.Must("cat", "/sys/fs/cgroup/system.slice/lund.service/memory.peak")
	report.add(b, row{
		work: fmt.Sprint(count, " encrypted volumes come up: peak memory of lund.service"), unit: "MiB", goal: 0.2,
		lund:   samples{t.number(peakBytes) / (1 << 20)},
		rivals: []rival{{"all their key derivations at once", samples{count * t.number(keyslotKiB) / (1 << 10)}}},
	})
}
