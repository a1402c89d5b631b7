package luks

import (
	"encoding/binary"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

func diskWith(version uint16, json string) []byte {
	disk := make([]byte, 16<<10)
	copy(disk, magic)
	binary.BigEndian.PutUint16(disk[versionAt:], version)
	binary.BigEndian.PutUint64(disk[headerSizeAt:], uint64(len(disk)))
	binary.BigEndian.PutUint32(disk[payloadAt:], 4096)
	binary.BigEndian.PutUint32(disk[304:], 0x00ac71f3) // version 1's third keyslot
	copy(disk[uuidAt:], "an-id")
	copy(disk[binarySize:], json)
	return disk
}

func TestParseHeader(t *testing.T) {
	const segments = `"segments": {"0": {"offset": "16777216"}}`
	for name, c := range map[string]struct {
		disk    []byte
		want    *host.LUKSHeader
		wantErr error
	}{
		"none":       {make([]byte, binarySize), nil, nil},
		"version 1":  {diskWith(1, ""), &host.LUKSHeader{Version: 1, UUID: "an-id", DataOffset: 2 << 20, Keyslots: []int{2}}, nil},
		"version 2":  {diskWith(2, `{"keyslots": {"0": {"type": "luks2"}}, `+segments+`}`), &host.LUKSHeader{Version: 2, UUID: "an-id", DataOffset: 16 << 20, Keyslots: []int{0}}, nil},
		"no keyslot": {diskWith(2, `{"keyslots": {}, `+segments+`}`), &host.LUKSHeader{Version: 2, UUID: "an-id", DataOffset: 16 << 20}, nil},
		"torn":       {diskWith(2, `{"keysl`), nil, ErrDamaged},
		"version 3":  {diskWith(3, "{}"), nil, ErrDamaged},
	} {
		got, err := ParseHeader(func(length int64) ([]byte, error) { return c.disk[:length], nil })
		if !reflect.DeepEqual(got, c.want) || !errors.Is(err, c.wantErr) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMappingNamesArePlainShortAndDistinct(t *testing.T) {
	const roomInTheUUID = 128 - len("CRYPT-LUKS2--") - 32
	seen := map[string]bool{}
	for _, name := range []string{"db", "a b", "a_20b", "-x", strings.Repeat("é", 100), strings.Repeat("é", 101)} {
		got := mappingName(name)
		if !sysfs.PlainWord(got) || len(got) > roomInTheUUID || seen[got] {
			t.Errorf("%q gave %q", name, got)
		}
		seen[got] = true
	}
}
