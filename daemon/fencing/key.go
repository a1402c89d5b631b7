// Package fencing gives a LUN one writer, by SCSI-3 persistent reservations. docs/fencing.md has
// the protocol. Its safety rests on the order of commands and on two rules for the caller, and on
// no timer: register only while the volume's gate is shut, and run one sequence on a path at a time.
package fencing

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Key is a reservation key. From the top, lund's have 12 bits of magic and version, the parked
// bit, 16 bits of host id, and 35 random bits. Zero is no key.
type Key uint64

const (
	magic      = 0x6c4 // a change to the protocol or to Window needs another
	magicShift = 52
	parkedBit  = 1 << 51
	hostShift  = 35
)

// HostTag is the part of a host id that fits in a key: its first four digits.
type HostTag uint16

// TagOf checks a host id and returns its tag.
func TagOf(hostID string) (HostTag, error) {
	if len(hostID) != 32 || strings.Trim(hostID, "0123456789abcdefABCDEF") != "" {
		return 0, volume.Errorf(volume.InvalidArgs, "%s is not a host id, which has 32 hexadecimal digits", volume.Quote(hostID))
	}
	tag, err := strconv.ParseUint(hostID[:4], 16, 16)
	return HostTag(tag), err
}

// NewKey makes a key that no earlier attachment has used.
func NewKey(tag HostTag) Key {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return Key(magic<<magicShift | uint64(tag)<<hostShift | binary.BigEndian.Uint64(b[:])&(1<<hostShift-1))
}

// IsLund reports whether some lund made the key.
func (k Key) IsLund() bool { return k>>magicShift == magic }

// IsParked reports whether the key's owner has stopped writing.
func (k Key) IsParked() bool { return k.IsLund() && k&parkedBit != 0 }

// Parked is the key that stands for k once its owner has stopped writing.
func (k Key) Parked() Key { return k | parkedBit }

// Bears reports whether the key is of a lund with this tag.
func (k Key) Bears(tag HostTag) bool { return k.IsLund() && k.tag() == tag }

func (k Key) tag() HostTag { return HostTag(k >> hostShift & 0xffff) }

func (k Key) String() string { return fmt.Sprintf("0x%016x", uint64(k)) }

// MarshalText keeps a key out of JSON's numbers, which lose its low bits in most readers.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (k *Key) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 0, 64)
	*k = Key(n)
	return err
}

// Holder is a LUN's reservation.
type Holder host.Reservation

// Exists reports whether the LUN is reserved.
func (h Holder) Exists() bool { return h.Type != 0 }

// LundKey is the holder's key if the reservation is one of lund's, and otherwise zero.
func (h Holder) LundKey() Key {
	if h.Type != host.RegistrantsOnly || !Key(h.Key).IsLund() {
		return 0
	}
	return Key(h.Key)
}

// Describe names the holder for a person on the host with this tag, as far as the key can.
func (h Holder) Describe(self HostTag) string {
	key := h.LundKey()
	who := fmt.Sprintf("lund host %04x", uint16(key.tag()))
	if key.Bears(self) {
		who = "this host"
	}
	switch {
	case !h.Exists():
		return "nobody"
	case key == 0:
		return fmt.Sprintf("other software (key %s, type %d)", Key(h.Key), h.Type)
	case key.IsParked():
		return fmt.Sprintf("%s (key %s, parked)", who, key)
	}
	return fmt.Sprintf("%s (key %s)", who, key)
}
