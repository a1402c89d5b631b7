package scsi

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const wwid = "360014050102030405060708090a0b0c0"

var (
	naa6     = entry(0x03, "\x60\x01\x40\x50\x10\x20\x30\x40\x50\x60\x70\x80\x90\xa0\xb0\xc0")
	naaLocal = entry(0x03, "\x30\x00\x00\x01\x00\x00\x00\x01")
	t10      = entry(0x01, "IET     0001/01  \x00\x00")
)

func entry(kind byte, value string) []byte {
	return append([]byte{1, kind, 0, byte(len(value))}, value...)
}

func page(entries ...[]byte) []byte {
	body := slices.Concat(entries...)
	return append([]byte{0, 0x83, byte(len(body) >> 8), byte(len(body))}, body...)
}

func TestWWID(t *testing.T) {
	for name, c := range map[string]struct {
		page []byte
		want string
	}{
		"best of several": {page(t10, naaLocal, naa6), wwid},
		"vendor's text":   {page(naaLocal, t10), "1IET_0001_01"},
		"EUI-64":          {page(t10, entry(0x02, "\x00\x11\x22\x33\x44\x55\x66\x77")), "20011223344556677"},
		"name":            {page(entry(0x08, "naa.6001405ABC\x00\x00")), "36001405abc"},
		"a port's":        {page(entry(0x13, "\x50\x00\x00\x01\x00\x00\x00\x01")), ""},
		"blank":           {page(entry(0x01, "          ")), ""},
		"cut short":       {page(naa6)[:15], ""},
		"none":            {nil, ""},
	} {
		if got := parseWWID(c.page); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func FuzzWWIDIsAlwaysPlain(f *testing.F) {
	f.Add(page(t10, naaLocal, naa6))
	f.Add(page(entry(0x01, "a \"quoted\"\nname")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got := parseWWID(data); got != "" && !sysfs.PlainWord(got) {
			t.Errorf("got %q", got)
		}
	})
}

// fakeTarget serves a disk of 1 MiB.
type fakeTarget struct {
	peripheral byte
	page       []byte
	attentions int
	refuse     map[byte]error // by operation code
	listed     []uint64       // addresses, as the kernel spells them
}

func (*fakeTarget) close() {}

func (*fakeTarget) send([]byte, []byte) error { return errors.New("identifying must send no data") }

func (f *fakeTarget) command(cdb []byte, size int) ([]byte, error) {
	switch {
	case f.refuse[cdb[0]] != nil:
		return nil, f.refuse[cdb[0]]
	case cdb[0] == 0x12 && cdb[1] == 1:
		return append([]byte{f.peripheral}, f.page[1:min(size, len(f.page))]...), nil
	case cdb[0] == 0x12:
		return []byte{f.peripheral}, nil
	case f.attentions > 0:
		f.attentions--
		return nil, sense{keyUnitAttention, 0x29, 0}
	case cdb[0] == reportLUNs:
		reply := be.AppendUint64(nil, uint64(len(f.listed))*lunEntrySize<<32)
		for _, address := range f.listed {
			reply = be.AppendUint64(reply, address<<48)
		}
		return reply[:min(size, len(reply))], nil
	case cdb[0] == 0x9e:
		return []byte{7: 0xff, 10: 0x10, 11: 0}, nil
	case cdb[0] == 0x25:
		return []byte{3: 0xff, 6: 0x10, 7: 0}, nil
	}
	return nil, nil
}

func TestIdentify(t *testing.T) {
	sound, resting := host.Identity{WWID: wwid, Size: 1 << 20}, host.Identity{WWID: wwid, Standby: true}
	all := func(err error) map[byte]error { return map[byte]error{0: err, 0x9e: err, 0x25: err} }
	long := entry(0x28, strings.Repeat("x", 240))
	for name, c := range map[string]struct {
		target fakeTarget
		want   host.Identity
		kind   volume.Kind
	}{
		"unit attentions": {target: fakeTarget{attentions: 3}, want: sound},
		"long page":       {target: fakeTarget{page: page(long, naa6)}, want: sound},
		"old target":      {target: fakeTarget{refuse: map[byte]error{0x9e: sense{keyIllegalRequest, 0x20, 0}}}, want: sound},
		"reserved":        {target: fakeTarget{refuse: all(host.ErrConflict)}, want: sound},
		"standby":         {target: fakeTarget{refuse: all(sense{keyNotReady, 4, 0x0b})}, want: resting},
		"unavailable":     {target: fakeTarget{peripheral: 0x20, refuse: all(sense{keyNotReady, 4, 0x0c})}, want: resting},
		"not ready":       {target: fakeTarget{refuse: all(sense{keyNotReady, 4, 1})}, kind: volume.Failed},
		"not connected":   {target: fakeTarget{peripheral: 0x20}, kind: volume.NoSuchLun},
		"unmapped":        {target: fakeTarget{peripheral: 0x7f}, kind: volume.NoSuchLun},
		"not supported":   {target: fakeTarget{refuse: map[byte]error{0x12: sense{keyIllegalRequest, 0x25, 0}}}, kind: volume.NoSuchLun},
		"nameless":        {target: fakeTarget{page: page()}, kind: volume.Unsupported},
	} {
		m := newMachine(t)
		m.add(1, 0, "sdb")
		if c.target.page == nil {
			c.target.page = page(naa6)
		}
		m.open = func(string) (device, error) { return &c.target, nil }
		got, err := m.Identify(t.Context(), m.disk(1))
		got.RoundTrip = 0
		if got != c.want || volume.KindOf(err) != c.kind {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		isThere := c.target.peripheral == 0 && c.target.refuse[0x12] == nil && c.kind != volume.Unsupported
		if m.HasWWID(t.Context(), m.disk(1), wwid) != isThere || m.HasWWID(t.Context(), m.disk(1), "3other") {
			t.Errorf("%s: HasWWID does not say %v of its own WWID, and false of another", name, isThere)
		}
	}
}

func TestOnlyADiskThatIsStillBeingMadeIsWaitedFor(t *testing.T) {
	for state, want := range map[string]volume.Kind{"running": "", "offline": volume.Unreachable} {
		m := newMachine(t)
		m.Put(m.add(1, 0, "sdb"), files{"state": state})
		opens := 0
		m.open = func(string) (device, error) {
			opens++
			if opens < 3 {
				return nil, errShut
			}
			return &fakeTarget{page: page(naa6)}, nil
		}
		if _, err := m.Identify(t.Context(), m.disk(1)); volume.KindOf(err) != want {
			t.Errorf("%s: got %v", state, err)
		}
	}
}

func TestSenseInBothFormats(t *testing.T) {
	for _, data := range [][]byte{{0xf0, 2: 2, 12: 4, 13: 0x0b}, {0x72, 2, 4, 0x0b}} {
		header := sgHeader{status: 2, hostStatus: 0x10, senseSize: uint8(len(data))}
		if err := header.failure(data); !standby(err) {
			t.Errorf("%x: got %v", data, err)
		}
	}
}

func TestHeaderHasTheKernelsSize(t *testing.T) {
	if got := unsafe.Sizeof(sgHeader{}); got != map[int]uintptr{32: 64, 64: 88}[strconv.IntSize] {
		t.Errorf("got %d", got)
	}
}
