package filesystems

import (
	"bytes"
	"testing"
)

func TestADecryptedDeviceIsBlankOnlyWhileNothingWasWrittenToIt(t *testing.T) {
	const offset, size = 2 * mib, 4 * mib
	noise := bytes.NewReader(bytes.Repeat([]byte{0xa5}, size))
	for name, c := range map[string]struct {
		writtenAt int64
		blank     bool
	}{
		"only the header":    {offset - 1, true},
		"the first sector":   {offset, false},
		"the very last byte": {offset + size - 1, false},
	} {
		encrypted := make([]byte, offset+size)
		encrypted[c.writtenAt] = 1
		got, err := inspect(writtenSectors{noise, bytes.NewReader(encrypted), offset}, size)
		if err != nil || got.Blank != c.blank {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
