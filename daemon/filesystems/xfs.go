package filesystems

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/lund-storage/lund/daemon/directio"
)

// xfsMarkName is the extended attribute of the root directory, in the trusted namespace, that holds
// Mark.ID. XFS itself keeps nothing that tells one mount from the next.
const xfsMarkName = "lund.mount"

// xfsDisk reads an XFS filesystem without mounting it. The layouts are those of "XFS Algorithms &
// Data Structures", for versions 4 and 5.
//
// No checksum is verified, because the filesystem may be changing under the reader. Every offset
// and length that comes from the disk is checked instead.
type xfsDisk struct {
	disk io.ReaderAt

	blockSize  int64  // sb_blocksize
	logStart   uint64 // sb_logstart
	rootInode  uint64 // sb_rootino
	agBlocks   int64  // sb_agblocks
	logBlocks  int64  // sb_logblocks
	inodeSize  int64  // sb_inodesize
	inodeBits  uint8  // sb_inopblog
	agBlockLog uint8  // sb_agblklog
}

func readXFSMark(disk io.ReaderAt, start []byte) (Mark, error) {
	x, err := newXFSDisk(disk, start)
	if err != nil {
		return Mark{}, err
	}
	clean, err := x.logIsClean()
	if err != nil {
		return Mark{}, err
	}
	id, err := x.rootAttribute(xfsMarkName)
	if err != nil {
		return Mark{}, err
	}
	return Mark{Mounted: !clean, ID: id}, nil
}

func newXFSDisk(disk io.ReaderAt, super []byte) (xfsDisk, error) {
	be := binary.BigEndian
	x := xfsDisk{
		disk:       disk,
		blockSize:  int64(be.Uint32(super[4:])),
		logStart:   be.Uint64(super[48:]),
		rootInode:  be.Uint64(super[56:]),
		agBlocks:   int64(be.Uint32(super[84:])),
		logBlocks:  int64(be.Uint32(super[96:])),
		inodeSize:  int64(be.Uint16(super[104:])),
		inodeBits:  super[123],
		agBlockLog: super[124],
	}
	validBlockSize := x.blockSize >= 512 && x.blockSize <= 64<<10
	validInodeSize := x.inodeSize >= 256 && x.inodeSize <= x.blockSize
	switch {
	case x.logStart == 0:
		return xfsDisk{}, errors.New("its log is on another device")
	case !validBlockSize || !validInodeSize || x.logBlocks == 0:
		return xfsDisk{}, errors.New("its superblock is damaged; check it with xfs_repair")
	}
	return x, nil
}

// blockOffset turns a filesystem block number, whose high bits are the allocation group, into a byte offset.
func (x xfsDisk) blockOffset(number uint64) int64 {
	group := int64(number >> x.agBlockLog)
	within := int64(number & (1<<x.agBlockLog - 1))
	return (group*x.agBlocks + within) * x.blockSize
}

func (x xfsDisk) readBlock(number uint64) ([]byte, error) {
	return directio.Read(x.disk, x.blockOffset(number), x.blockSize)
}

func (x xfsDisk) readInode(number uint64) ([]byte, error) {
	index := int64(number & (1<<x.inodeBits - 1))
	return directio.Read(x.disk, x.blockOffset(number>>x.inodeBits)+index*x.inodeSize, x.inodeSize)
}
