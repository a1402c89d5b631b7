package filesystems

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/directio"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// geometry is what a filesystem expects of its device and its host. Sizes are in bytes.
type geometry struct {
	blockSize       uint64
	smallestWrite   uint64
	externalJournal bool
}

var errExternalJournal = volume.Errorf(volume.Unsupported,
	"the filesystem's journal is on another device, which this host cannot use; attach that device first, or move the journal with tune2fs")

// explainByGeometry returns the cause for a mount that the kernel has refused, or nil if the superblock shows none.
// It is no check to make beforehand, since newer kernels mount more.
func (f *Filesystems) explainByGeometry(device, fs string) error {
	g, err := f.readGeometry(device, fs)
	if err != nil || fs == volume.Btrfs {
		return nil //nolint:nilerr // the kernel's error stands
	}
	sector := sysfs.Number(f.sys, "class/block", device, "queue/logical_block_size")
	return g.misfit(sector, uint64(os.Getpagesize()))
}

func (f *Filesystems) hasExternalJournal(device string) bool {
	g, err := f.readGeometry(device, volume.Ext4)
	return err == nil && g.externalJournal
}

func (f *Filesystems) readGeometry(device, fs string) (geometry, error) {
	disk, err := directio.Open(filepath.Join(f.dev, device))
	if err != nil {
		return geometry{}, err
	}
	defer disk.Close()
	start, err := directio.Read(disk, 0, block)
	if err != nil {
		return geometry{}, err
	}
	return geometryOf(start, fs), nil
}

func (g geometry) misfit(sector, page uint64) error {
	switch {
	case g.smallestWrite < sector:
		return volume.Errorf(volume.Unsupported, "the filesystem was made for sectors of %d bytes, but the LUN has sectors of %d bytes; "+
			"have the array serve it with the smaller ones", g.smallestWrite, sector)
	case g.blockSize > page:
		return volume.Errorf(volume.Unsupported, "the filesystem has blocks of %d bytes, which is more than this kernel can mount; "+
			"copy its files on a host like the one that made it", g.blockSize)
	case g.externalJournal:
		return errExternalJournal
	}
	return nil
}

func geometryOf(start []byte, fs string) geometry {
	if fs == volume.XFS {
		be := binary.BigEndian
		return geometry{
			blockSize:     uint64(be.Uint32(start[4:])),   // sb_blocksize
			smallestWrite: uint64(be.Uint16(start[102:])), // sb_sectsize
		}
	}
	le := binary.LittleEndian
	super := start[ext4SuperblockOffset:]
	blockSize := uint64(1024) << le.Uint32(super[ext4LogBlockSize:])
	return geometry{
		blockSize:       blockSize,
		smallestWrite:   blockSize,
		externalJournal: ext4IsJournalled(super) && le.Uint32(super[ext4JournalInode:]) == 0,
	}
}
