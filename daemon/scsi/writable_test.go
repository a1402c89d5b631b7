package scsi

import (
	"errors"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
)

func TestWriteProtectionIsReadFromTheModeHeader(t *testing.T) {
	for flags, want := range map[byte]bool{0x00: false, 0x10: false, 0x80: true, 0x90: true} {
		got, err := readWriteProtection(&canned{reply: []byte{0x43, 0, flags, 8}})
		if err != nil || got != want {
			t.Errorf("flags %#x give %t, %v", flags, got, err)
		}
	}
	_, err := readWriteProtection(&canned{reply: []byte{0x43, 0}})
	if err == nil {
		t.Error("half a header was taken for an answer")
	}
}

func fullStatusDescriptor(holds, protocol byte, name string) []byte {
	transportID := append([]byte{protocol, 0, 0, 0}, name+"\x00\x00"...)
	descriptor := []byte{7: 0xa, 12: holds, 19: 1}
	return append(be.AppendUint32(descriptor, uint32(len(transportID))), transportID...)
}

func TestRegistrantsAreReadWholeOrNotAtAll(t *testing.T) {
	const withISID, nameAlone, fibreChannel = 0x45, 0x05, 0x00
	list := slices.Concat(
		fullStatusDescriptor(1, withISID, "iqn.2026-01.org.example:a,i,0x00023d000001"),
		fullStatusDescriptor(0, nameAlone, "iqn.2026-01.org.example:b"),
		fullStatusDescriptor(0, fibreChannel, "a port's name"),
	)
	replyOf := func(list []byte) *canned {
		return &canned{reply: append(be.AppendUint32(make([]byte, 4), uint32(len(list))), list...)}
	}
	want := []host.Registrant{{Initiator: "iqn.2026-01.org.example:a", Holds: true}, {Initiator: "iqn.2026-01.org.example:b"}, {}}
	got, err := readRegistrants(replyOf(list))
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, size := range []int{10, 30, len(list) - 1} {
		got, err = readRegistrants(replyOf(list[:size]))
		if !errors.Is(err, errShort) {
			t.Errorf("%d bytes give %+v, %v", size, got, err)
		}
	}
}
