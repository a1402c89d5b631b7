package scsi

import (
	"encoding/hex"
	"errors"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
)

// canned answers every command with as much of its reply as was asked for.
type canned struct {
	reply      []byte
	attentions int
	sent       []string
}

func (c *canned) command(_ []byte, size int) ([]byte, error) {
	return c.reply[:min(size, len(c.reply))], nil
}

func (c *canned) send(cdb, data []byte) error {
	c.attentions--
	if c.attentions >= 0 {
		return sense{keyUnitAttention, 0x2a, 5}
	}
	c.sent = append(c.sent, hex.EncodeToString(cdb)+" "+hex.EncodeToString(data))
	return nil
}

func (*canned) close() {}

func TestOrdersOnTheWire(t *testing.T) {
	dev := &canned{attentions: 2}
	for _, verb := range []host.ServiceAction{host.Register, host.Reserve, host.Preempt, host.PreemptAndAbort} {
		if err := reserveOut(dev, host.ReserveOut{Action: verb, Key: 0xa, Other: 0xb}); err != nil {
			t.Fatal(err)
		}
	}
	const keys = "000000000000000a000000000000000b"
	if want := []string{
		"5f000000000000001800 " + keys + "0000000001000000",
		"5f010500000000001800 " + keys + "0000000000000000",
		"5f040500000000001800 " + keys + "0000000000000000",
		"5f050500000000001800 " + keys + "0000000000000000",
	}; !slices.Equal(dev.sent, want) {
		t.Errorf("sent %q", dev.sent)
	}
}

func TestKeysAreReadWholeOrNotAtAll(t *testing.T) {
	reply, want := be.AppendUint32(make([]byte, 4), 800), []uint64{}
	for key := range uint64(100) {
		reply, want = be.AppendUint64(reply, key+1), append(want, key+1)
	}
	if keys, err := readKeys(&canned{reply: reply}); err != nil || !slices.Equal(keys, want) {
		t.Errorf("got %v, %v", keys, err)
	}
	for _, size := range []int{0, 7, len(reply) - 8} {
		if keys, err := readKeys(&canned{reply: reply[:size]}); !errors.Is(err, errShort) {
			t.Errorf("%d bytes give %v, %v", size, keys, err)
		}
	}
}

func TestACutReservationIsNotTakenForNone(t *testing.T) {
	held := []byte{7: 16, 15: 0xa, 21: 5, 23: 0}
	if got, err := readReservation(&canned{reply: held}); err != nil || got.Reservation != (host.Reservation{Type: 5, Key: 0xa}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := readReservation(&canned{reply: make([]byte, 8)}); err != nil || got != (host.ReservationStatus{}) {
		t.Errorf("a free LUN gives %+v, %v", got, err)
	}
	for size := range held {
		if got, err := readReservation(&canned{reply: held[:size]}); err == nil {
			t.Errorf("%d bytes give %+v", size, got)
		}
	}
}

func FuzzReservationData(f *testing.F) {
	f.Add(append([]byte{7: 16, 15: 0xa, 21: 5}, 0, 0))
	f.Add([]byte{4: 0xff, 0xff, 0xff, 0xff})
	f.Add([]byte{0x72, 6, 0x2a, 5})
	f.Fuzz(func(t *testing.T, reply []byte) {
		dev := &canned{reply: reply}
		if keys, err := readKeys(dev); err == nil && len(keys) != int(be.Uint32(reply[4:])/8) {
			t.Errorf("%d keys pass for the whole list", len(keys))
		}
		// To take a held LUN for a free one would let a second writer in.
		if held, err := readReservation(dev); err == nil && (held.Type == 0) != (be.Uint32(reply[4:]) == 0) {
			t.Errorf("the reservation is %+v", held)
		}
		if _, err := readCapabilities(dev); (err == nil) != (len(reply) >= 8) {
			t.Errorf("capabilities: %v", err)
		}
		_ = parseSense(reply).Error()
	})
}
