package filesystems

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

func btrfsDisk(magic string, devices byte, mark string) *bytes.Reader {
	disk := make([]byte, mib)
	copy(disk[btrfsSuperblockOffset+btrfsMagic:], magic)
	disk[btrfsSuperblockOffset+btrfsNumDevices] = devices
	copy(disk[btrfsMarkOffset:], mark)
	return bytes.NewReader(disk)
}

func TestOnlyAFinishedBtrfsOnOneDeviceIsAFilesystem(t *testing.T) {
	for name, c := range map[string]struct {
		disk       *bytes.Reader
		fs         string
		unfinished bool
	}{
		"finished":    {btrfsDisk(btrfsFinished, 1, ""), volume.Btrfs, false},
		"interrupted": {btrfsDisk(btrfsUnfinished, 1, ""), volume.Btrfs, true},
		"one of two":  {btrfsDisk(btrfsFinished, 2, ""), "", false},
	} {
		got, err := inspect(c.disk, mib)
		if err != nil || got.FS != c.fs || got.Unfinished != c.unfinished || got.Blank {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestTheBtrfsMarkIsNeverSomeoneElsesBlock(t *testing.T) {
	for _, c := range []struct {
		block   string
		want    Mark
		wantErr error
	}{
		{"", Mark{}, nil},
		{fmt.Sprintf(btrfsMarkFormat, "AB2", true), Mark{Mounted: true, ID: "AB2"}, nil},
		{fmt.Sprintf(btrfsMarkFormat, "AB2", false), Mark{ID: "AB2"}, nil},
		{"\x00\x00a boot loader", Mark{}, errMarkBlockTaken},
	} {
		got, err := readMark(btrfsDisk(btrfsFinished, 1, c.block), volume.Btrfs)
		if got != c.want || !errors.Is(err, c.wantErr) {
			t.Errorf("%q gave %+v, %v", c.block, got, err)
		}
	}
}
