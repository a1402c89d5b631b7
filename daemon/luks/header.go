package luks

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// Offsets in the binary header. The first three are the same in both versions.
const (
	magic         = "LUKS\xba\xbe"
	versionAt     = 6
	uuidAt        = 168
	uuidLength    = 40
	payloadAt     = 104 // version 1: the data's first sector
	headerSizeAt  = 8   // version 2: the size of the binary header and the JSON after it
	binarySize    = 4 << 10
	maxHeaderSize = 4 << 20
)

// ErrDamaged is for a disk that begins like a LUKS header, and goes on otherwise.
var ErrDamaged = errors.New("its LUKS header is damaged or of an unknown version; see cryptsetup repair")

// metadata is the part of version 2's JSON that lund needs.
type metadata struct {
	Keyslots map[int]struct{} `json:"keyslots"`
	Segments map[string]struct {
		Offset uint64 `json:"offset,string"`
	} `json:"segments"`
}

// ParseHeader returns nil if a disk does not begin with a header. readStart returns the disk's first bytes.
func ParseHeader(readStart func(length int64) ([]byte, error)) (*host.LUKSHeader, error) {
	start, err := readStart(binarySize)
	if err != nil || !bytes.HasPrefix(start, []byte(magic)) {
		return nil, err
	}
	header := &host.LUKSHeader{
		Version: int(binary.BigEndian.Uint16(start[versionAt:])),
		UUID:    unix.ByteSliceToString(start[uuidAt:][:uuidLength]),
	}
	size := binary.BigEndian.Uint64(start[headerSizeAt:])
	switch {
	case !sysfs.PlainWord(header.UUID):
		return nil, ErrDamaged
	case header.Version == 1:
		header.DataOffset = uint64(binary.BigEndian.Uint32(start[payloadAt:])) * sysfs.SectorSize
		header.Keyslots = keyslotsOfVersion1(start)
		return header, nil
	case header.Version != 2 || size <= binarySize || size > maxHeaderSize:
		return nil, ErrDamaged
	}
	whole, err := readStart(int64(size))
	if err != nil {
		return nil, err
	}
	var m metadata
	err = json.Unmarshal([]byte(unix.ByteSliceToString(whole[binarySize:])), &m)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	header.DataOffset = m.Segments["0"].Offset
	header.Keyslots = slices.Sorted(maps.Keys(m.Keyslots))
	return header, nil
}

// Version 1 has a fixed table of keyslots.
const (
	keyslotsAt    = 208
	keyslotCount  = 8
	keyslotSize   = 48
	keyslotActive = 0x00ac71f3
)

func keyslotsOfVersion1(start []byte) (inUse []int) {
	for keyslot := range keyslotCount {
		if binary.BigEndian.Uint32(start[keyslotsAt+keyslot*keyslotSize:]) == keyslotActive {
			inUse = append(inUse, keyslot)
		}
	}
	return inUse
}
