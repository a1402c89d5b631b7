package lab

import (
	"fmt"
	"testing"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

func TestParseReservation(t *testing.T) {
	const (
		heading  = "SPC-3 PR Registrations:\n"
		noHolder = "No SPC-3 Reservation holder\n"
		two      = heading +
			"iSCSI Node: iqn.a:main,i,0x00023d000001 Key: 0x00000000000000ff PRgen: 0x00000000\n" +
			"iSCSI Node: iqn.a:main,i,0x00023d000002 Key: 0x0000000000000001 PRgen: 0x00000001\n"
	)
	for _, c := range []struct{ holder, registrations, want string }{
		{noHolder, heading + "None\n", "0x0000000000000000 [] false"},
		{noHolder, two, "0x0000000000000000 [0x0000000000000001 0x00000000000000ff] false"},
		{"SPC-3 Reservation: iSCSI Initiator: iqn.a:main,i,0x00023d000001\n", two, "0x00000000000000ff [0x0000000000000001 0x00000000000000ff] false"},
		{noHolder, "", "0x0000000000000000 [] true"},
		{noHolder, heading + "another format\n", "0x0000000000000000 [] true"},
	} {
		r, err := parseReservation(c.holder, c.registrations)
		if got := fmt.Sprint(r.Holder, r.Keys, err != nil); got != c.want {
			t.Errorf("%q and %q: got %s, want %s", c.holder, c.registrations, got, c.want)
		}
	}
}

func TestMissingWrite(t *testing.T) {
	const stamp, none = "ABCDEFGHIJKLMNOP", -1
	for _, c := range []struct {
		name               string
		seen, landed, lost int
		missing            bool
	}{
		{"all are there", 10, 10, none, false},
		{"more came after the figures", 10, 600, none, false},
		{"the last is lost", 10, 9, none, true},
		{"none is there", 10, 0, none, true},
		{"an older write shows through", 300, 300, 290, true},
		{"one after the figures is lost", 10, 20, 15, true},
	} {
		disk := make([]byte, wire.WriterBlocks*wire.BlockSize)
		for n := range c.landed {
			if n != c.lost {
				copy(disk[n%wire.WriterBlocks*wire.BlockSize:], wire.Block(stamp, n))
			}
		}
		if err := missingWrite(string(disk), WriterStats{Stamp: stamp, Writes: c.seen}); (err != nil) != c.missing {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}
