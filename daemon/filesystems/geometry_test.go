package filesystems

import (
	"fmt"
	"strings"
	"testing"
)

func TestAMisfitIsFoundInTheSuperblock(t *testing.T) {
	for _, c := range []struct {
		image, fs    string
		sector, page uint64
		want         string
	}{
		{"ext2-unmounted", "ext4", 512, 4096, "<nil>"},
		{"ext4-unmounted", "ext4", 512, 4096, "<nil>"},
		{"ext4-unmounted", "ext4", 4096, 4096, "made for sectors of 1024 bytes"},
		{"xfs-new", "xfs", 512, 4096, "<nil>"},
		{"xfs-new", "xfs", 4096, 4096, "made for sectors of 512 bytes"},
		{"xfs-new", "xfs", 512, 2048, "blocks of 4096 bytes"},
	} {
		got := fmt.Sprint(geometryOf(loadImage(t, c.image), c.fs).misfit(c.sector, c.page))
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
