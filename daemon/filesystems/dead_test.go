package filesystems

import (
	"fmt"
	"testing"

	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
)

func TestAJournalIsSuspectOnlyAfterWritesAndErrorsTogether(t *testing.T) {
	tree := sysfstest.New(t)
	tree.Put("class/block", sysfstest.Files{"dm-1/slaves/dm-0": "", "dm-0/slaves/sda": "", "dm-0/slaves/sdb": "", "sda/device/ioerr_cnt": "0x1\n"})
	f := &Filesystems{sys: tree.Root, counters: map[string]ioCounters{}}
	for _, step := range []struct {
		what           string
		writes, errors int
		want           bool
	}{
		{"the first look", 5, 9, true},
		{"an idle filesystem", 5, 9, false},
		{"writes that worked", 8, 9, false},
		{"a unit attention on an idle disk", 8, 10, false},
		{"a write that failed", 9, 11, true},
		{"the probe's own commit", 10, 11, false},
	} {
		tree.Put("class/block", sysfstest.Files{
			"dm-1/stat":            fmt.Sprintf("  70 0 560 12 %d 0 40 3 0 9 15\n", step.writes),
			"sdb/device/ioerr_cnt": fmt.Sprintf("%#x\n", step.errors),
		})
		if f.journalIsSuspect("dm-1") != step.want {
			t.Errorf("after %s, want %t", step.what, step.want)
		}
	}
}
