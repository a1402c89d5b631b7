package filesystems

import (
	"encoding/binary"
	"errors"
)

// The formats of an inode's attribute fork (di_aformat). It grows from one to the next.
const (
	xfsForkInline  = 1
	xfsForkExtents = 2
	xfsForkBtree   = 3
)

// The flags of an attribute's entry.
const (
	xfsAttrLocal   = 0x1 // the value is in the leaf block, as a short one always is
	xfsAttrTrusted = 0x2 // XFS_ATTR_ROOT
)

const (
	xfsExtentSize = 16
	// xfsMaxAttrBlocks bounds the reads that a damaged inode can cause.
	xfsMaxAttrBlocks = 1 << 14
)

var errXFSRootDamaged = errors.New("its root directory is damaged; check it with xfs_repair")

// rootAttribute returns a short extended attribute of the root directory, from the trusted
// namespace, or "" if there is none. It does not see a change that is only in the log so far.
func (x xfsDisk) rootAttribute(name string) (string, error) {
	inode, err := x.readInode(x.rootInode)
	if err != nil {
		return "", err
	}
	if string(inode[:2]) != "IN" {
		return "", errXFSRootDamaged
	}
	version5 := inode[4] >= 3        // di_version
	forkOffset := int(inode[82]) * 8 // di_forkoff
	format := inode[83]              // di_aformat
	if forkOffset == 0 {
		return "", nil
	}
	coreSize := 100
	if version5 {
		coreSize = 176
	}
	if coreSize+forkOffset >= len(inode) {
		return "", errXFSRootDamaged
	}
	fork := inode[coreSize+forkOffset:]

	switch format {
	case xfsForkInline:
		return inlineAttribute(fork, name), nil
	case xfsForkExtents:
		return x.searchExtents(field(fork, 0, attrExtentCount(inode, version5)*xfsExtentSize), name)
	case xfsForkBtree:
		extents, err := x.btreeExtents(fork, version5)
		if err != nil {
			return "", err
		}
		return x.searchExtents(extents, name)
	default:
		return "", errXFSRootDamaged
	}
}

func attrExtentCount(inode []byte, version5 bool) int {
	const largeExtentCounts = 1 << 4 // XFS_DIFLAG2_NREXT64
	be := binary.BigEndian
	if version5 && be.Uint64(inode[120:])&largeExtentCounts != 0 {
		return int(be.Uint32(inode[76:])) // di_big_anextents
	}
	return int(be.Uint16(inode[80:])) // di_anextents
}

// inlineAttribute searches the attributes that fit in the inode (struct xfs_attr_sf_hdr and xfs_attr_sf_entry).
func inlineAttribute(fork []byte, name string) string {
	const headerSize, entryHeaderSize = 4, 3
	count := fork[2]
	offset := headerSize
	for range count {
		header := field(fork, offset, entryHeaderSize)
		if header == nil {
			break
		}
		nameLength, valueLength, flags := int(header[0]), int(header[1]), header[2]
		offset += entryHeaderSize
		if flags == xfsAttrTrusted && string(field(fork, offset, nameLength)) == name {
			return string(field(fork, offset+nameLength, valueLength))
		}
		offset += nameLength + valueLength
	}
	return ""
}

// btreeExtents returns the extent records of a fork that has too many for the inode. It follows the
// first pointer of each level down to a leaf, and then the leaves' links to their right siblings.
func (x xfsDisk) btreeExtents(root []byte, version5 bool) ([]byte, error) {
	const rootHeaderSize, keySize, pointerSize = 4, 8, 8
	const noSibling = ^uint64(0)
	be := binary.BigEndian
	headerSize := 24
	if version5 {
		headerSize = 72
	}
	// A node has room for a fixed number of keys, and its pointers follow that room.
	firstChild := func(body []byte) uint64 {
		capacity := len(body) / (keySize + pointerSize)
		return be.Uint64(body[capacity*keySize:])
	}
	if len(root) < rootHeaderSize+keySize+pointerSize {
		return nil, errXFSRootDamaged
	}

	var extents []byte
	next := firstChild(root[rootHeaderSize:])
	for range xfsMaxAttrBlocks {
		node, err := x.readBlock(next)
		if err != nil {
			return nil, err
		}
		if string(node[:3]) != "BMA" { // "BMAP" or "BMA3"
			break
		}
		level, records := be.Uint16(node[4:]), int(be.Uint16(node[6:]))
		if level > 0 {
			next = firstChild(node[headerSize:])
			continue
		}
		extents = append(extents, field(node, headerSize, records*xfsExtentSize)...)
		if len(extents) > xfsMaxAttrBlocks*xfsExtentSize {
			break
		}
		next = be.Uint64(node[16:]) // bb_rightsib
		if next == noSibling {
			return extents, nil
		}
	}
	return nil, errXFSRootDamaged
}

// searchExtents tries each block of an attribute fork in turn. A root directory has few, so the
// index by hash is not worth following.
func (x xfsDisk) searchExtents(extents []byte, name string) (string, error) {
	const lengthBits, startBits = 21, 52
	be := binary.BigEndian
	blocksRead := 0
	for ; len(extents) > 0; extents = extents[xfsExtentSize:] {
		high, low := be.Uint64(extents), be.Uint64(extents[8:])
		length := low & (1<<lengthBits - 1)
		start := (high<<(64-lengthBits) | low>>lengthBits) & (1<<startBits - 1)
		for i := range length {
			blocksRead++
			if blocksRead > xfsMaxAttrBlocks {
				return "", errXFSRootDamaged
			}
			data, err := x.readBlock(start + i)
			if err != nil {
				return "", err
			}
			value := leafAttribute(data, name)
			if value != "" {
				return value, nil
			}
		}
	}
	return "", nil
}

// leafAttribute searches a block if it is an attribute leaf (struct xfs_attr_leafblock or xfs_attr3_leafblock).
func leafAttribute(leaf []byte, name string) string {
	const magicVersion4, magicVersion5 = 0xfbee, 0x3bee
	const entrySize, nameHeaderSize = 8, 3
	be := binary.BigEndian
	var entries []byte
	switch be.Uint16(leaf[8:]) {
	case magicVersion4:
		entries = field(leaf, 32, int(be.Uint16(leaf[12:]))*entrySize)
	case magicVersion5:
		entries = field(leaf, 80, int(be.Uint16(leaf[56:]))*entrySize)
	}
	for ; len(entries) > 0; entries = entries[entrySize:] {
		offset, flags := int(be.Uint16(entries[4:])), entries[6]
		header := field(leaf, offset, nameHeaderSize)
		if header == nil || flags != xfsAttrLocal|xfsAttrTrusted {
			continue
		}
		valueLength, nameLength := int(be.Uint16(header)), int(header[2])
		offset += nameHeaderSize
		if string(field(leaf, offset, nameLength)) == name {
			return string(field(leaf, offset+nameLength, valueLength))
		}
	}
	return ""
}

// field returns a part of data, or nil if that would reach outside it.
func field(data []byte, offset, length int) []byte {
	if length < 0 || offset+length > len(data) {
		return nil
	}
	return data[offset : offset+length]
}
