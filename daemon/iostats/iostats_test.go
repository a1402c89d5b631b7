package iostats

import (
	"os"
	"testing"
	"testing/fstest"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestCountersOfAVolumeAndItsPaths(t *testing.T) {
	sys := t.TempDir()
	err := os.CopyFS(sys, fstest.MapFS{
		"class/block/dm-0/stat":            {Data: []byte("      10 1 80 7       20 2 160 9 3 100 200 0 0 0 0 0 0\n")},
		"class/block/sdb/stat":             {Data: []byte("4 0 32 2 0 0 0 0 1 10 20\n")},
		"class/block/sdb/device/ioerr_cnt": {Data: []byte("0x1a\n")},
	})
	if err != nil {
		t.Fatal(err)
	}
	reader := Reader{Sys: sys, DeviceOf: func(name string) string { return map[string]string{"db": "dm-0"}[name] }}

	got, found := reader.Read(volume.Status{Name: "db", Paths: []volume.PathStatus{{Disk: "sdb"}, {Disk: "gone"}, {}}})

	want := volume.IOCounters{
		Reads: 10, ReadBytes: 40960, ReadTime: 7 * time.Millisecond, Writes: 20, WriteBytes: 81920, WriteTime: 9 * time.Millisecond, InFlight: 3, Errors: 26,
	}
	if !found || got.Total != want || len(got.Paths) != 1 || got.Paths[0].Counters.Reads != 4 {
		t.Errorf("got %+v", got)
	}
	_, found = reader.Read(volume.Status{Name: "dormant"})
	if found {
		t.Error("a volume without a device has counters")
	}
}
