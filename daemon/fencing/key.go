// Package fencing gives a LUN one writer, by SCSI-3 persistent reservations. docs/fencing.md has
// the protocol. Its safety rests on the order of commands and on two rules for the caller, and on
// no timer: register only while the volume's write barrier is suspended, and run one
// sequence on a path at a time.
package fencing

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Key is a reservation key. Zero is no key. From the top, lund's keys have these fields:
//
//	12 bits  magic and protocol version
//	 1 bit   parked
//	16 bits  prefix: the first four digits of the host id
//	10 bits  marker, which says that a check follows
//	12 bits  check: a hash of the whole host id and the nonce
//	13 bits  nonce
//
// Earlier releases fill the last three fields with random bits, and read only the first three.
type Key uint64

const (
	magic       = 0x6c4 // a change to the protocol or to Window needs another
	magicShift  = 52
	parkedBit   = 1 << 51
	prefixShift = 35
	marker      = 0x2d6
	markerShift = 25
	markerMask  = 1<<10 - 1
	checkShift  = 13
	checkMask   = 1<<12 - 1
	nonceMask   = 1<<13 - 1

	// maxNonceStep weighs two needs of hosts that share a host id. A small step keeps a nonce from
	// coming round again soon (within 15 holders), and a large one keeps racing hosts apart.
	maxNonceStep = 512
)

// HostTag is a parsed host id, with which a host tags its keys.
type HostTag [16]byte

// TagOf checks a host id and returns its tag.
func TagOf(hostID string) (HostTag, error) {
	id, err := hex.DecodeString(hostID)
	if err != nil || len(id) != len(HostTag{}) {
		return HostTag{}, volume.Errorf(volume.InvalidArgs, "%s is not a host id, which has 32 hexadecimal digits", volume.Quote(hostID))
	}
	return HostTag(id), nil
}

func (t HostTag) String() string { return hex.EncodeToString(t[:]) }

func (t HostTag) prefix() uint16 { return binary.BigEndian.Uint16(t[:]) }

// key is the host's key with this nonce. The check depends on the nonce, so that no pair of
// hosts is confused for good.
func (t HostTag) key(nonce uint16) Key {
	mac := hmac.New(sha256.New, t[:])
	mac.Write(binary.BigEndian.AppendUint16(nil, nonce))
	check := binary.BigEndian.Uint16(mac.Sum(nil)) & checkMask
	return magic<<magicShift | Key(t.prefix())<<prefixShift | marker<<markerShift | Key(check)<<checkShift | Key(nonce)
}

// NewKey makes a key to succeed the LUN's holder, which is zero if there is none.
//
// The nonce steps forward from the holder's. An evicted host that found its own key holding the
// LUN again would register and write, and with a wholly random nonce a host with the same host id
// would pick that key once in 8,192 times.
func NewKey(tag HostTag, holder Key) Key {
	step := 1 + rand.N(Key(maxNonceStep)) //nolint:gosec // keys are public
	if holder == 0 {
		step = randomKey()
	}
	return tag.key((holder + step).nonce())
}

func randomKey() Key { return Key(rand.Uint64()) } //nolint:gosec // keys are public

// IsLund reports whether some lund made the key.
func (k Key) IsLund() bool { return k>>magicShift == magic }

// IsParked reports whether the key's owner has stopped writing.
func (k Key) IsParked() bool { return k.IsLund() && k&parkedBit != 0 }

// Parked is the key that stands for k once its owner has stopped writing.
func (k Key) Parked() Key { return k | parkedBit }

// Bears reports whether the key names this host id, with as many bits as it has. That does not
// make it a host's own key, since cloned machines share an id. See [Self.Owns].
func (k Key) Bears(tag HostTag) bool {
	hasCheck := k>>markerShift&markerMask == marker
	if !hasCheck {
		return k.hasPrefixOf(tag)
	}
	return k.Parked() == tag.key(k.nonce()).Parked()
}

func (k Key) hasPrefixOf(tag HostTag) bool { return k.IsLund() && k.prefix() == tag.prefix() }

func (k Key) prefix() uint16 { return uint16(k >> prefixShift & 0xffff) }

func (k Key) nonce() uint16 { return uint16(k & nonceMask) }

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

// Describe names the holder for a person on this host, as far as the key can.
func (h Holder) Describe(self Self) string {
	key := h.LundKey()
	who := fmt.Sprintf("lund host %04x", key.prefix())
	if self.Owns(key) {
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
