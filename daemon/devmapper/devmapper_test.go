package devmapper

import (
	"encoding/binary"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
)

func TestParseDevice(t *testing.T) {
	header := unix.DmIoctl{Dev: unix.Mkdev(253, 300), Open_count: 2, Target_count: 1, Flags: unix.DM_READONLY_FLAG}
	copy(header.Name[:], "mpatha")
	target := unix.DmTargetSpec{Length: 2048}
	copy(target.Target_type[:], "multipath")
	data, err := binary.Append(nil, binary.NativeEndian, target)
	if err != nil {
		t.Fatal(err)
	}
	want := Device{Name: "mpatha", Major: 253, Minor: 300, Opens: 2, ReadOnly: true, Sectors: 2048, Type: "multipath", Params: "0 0"}
	if got := parseDevice(header, append(data, "0 0\x00junk"...)); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestNoDeviceMapperMeansNoDevice(t *testing.T) {
	if _, err := Control(filepath.Join(t.TempDir(), "control")).Status("mpath-1"); !sysfs.Gone(err) {
		t.Errorf("got %v", err)
	}
}
