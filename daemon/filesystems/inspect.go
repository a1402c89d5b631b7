package filesystems

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/directio"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	block = directio.Block
	mib   = 1 << 20
	// A disk up to this size is read whole before it is called blank.
	small = 128 * mib
)

// HoldOpen implements driver.Mounter.
func (f *Filesystems) HoldOpen(ctx context.Context, device string) (func(), error) {
	// If the open outlasts ctx, the file is closed when it is collected.
	file, err := blocking.Call(ctx, &f.kernel, "keep "+device, func() (*os.File, error) { return os.Open(filepath.Join(f.dev, device)) })
	if err != nil {
		return nil, err
	}
	return func() {
		// The last close writes back what is dirty, which waits for as long as the paths are down.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = f.kernel.Do(ctx, fmt.Sprintf("release %p", file), file.Close)
	}, nil
}

// Inspect implements driver.Mounter.
func (f *Filesystems) Inspect(ctx context.Context, device string) (host.Content, error) {
	path := filepath.Join(f.dev, device)
	return blocking.Call(ctx, &f.kernel, "inspect "+device, func() (host.Content, error) {
		file, err := directio.Open(path)
		if err != nil {
			return host.Content{}, err
		}
		defer file.Close()
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return host.Content{}, err
		}
		isDecrypted := devmapper.IsMapping(sysfs.Text(f.sys, "class/block", device, "dm/uuid"))
		var content host.Content
		if isDecrypted {
			content, err = f.inspectDecrypted(device, file, size)
		} else {
			content, err = inspect(file, size)
		}
		switch {
		case err != nil:
			return host.Content{}, fmt.Errorf("cannot read the disk: %w", err)
		case isDecrypted && content.Blank:
			return content, nil // blkid would only see noise, in which it now and then finds a signature
		}
		return withSignature(content, signature(ctx, path)), nil
	})
}

// inspect judges a disk by its bytes alone.
func inspect(disk io.ReaderAt, size int64) (host.Content, error) {
	if size < block {
		return host.Content{}, errors.New("it has no size")
	}
	// Direct reads need aligned memory.
	buffer, err := unix.Mmap(-1, 0, mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return host.Content{}, err
	}
	defer unix.Munmap(buffer) //nolint:errcheck // fails only for an address that was not mapped
	if _, err := disk.ReadAt(buffer[:block], 0); err != nil {
		return host.Content{}, err
	}
	if content := superblock(buffer[:block]); content.FS != "" {
		return content, nil
	}
	// mke2fs writes the superblock last, and on a small disk its group table follows at once.
	const superblockEnd = 2 << 10
	emptyStart := zero(buffer[:superblockEnd])
	if size >= btrfsSuperblockOffset+block {
		_, err = disk.ReadAt(buffer[:block], btrfsSuperblockOffset)
		content, isBtrfs := btrfsContent(buffer[:block])
		if err != nil || isBtrfs {
			return content, err
		}
	}
	for _, r := range regions(size) {
		if _, err := disk.ReadAt(buffer[:r.length], r.offset); err != nil {
			return host.Content{}, err
		}
		if !zero(buffer[:r.length]) {
			return host.Content{Unfinished: emptyStart, Other: "data that lund does not recognise"}, nil
		}
	}
	return host.Content{Blank: true}, nil
}

func zero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

type region struct{ offset, length int64 }

// regions lists what must be zero: both ends, where every label, header and partition table
// lives; the places of ext4's spare superblocks; and samples from all over.
func regions(size int64) []region {
	var all []region
	span := func(from, to int64) {
		for offset := from; offset < min(to, size); offset += mib {
			all = append(all, region{offset, min(mib, min(to, size)-offset)})
		}
	}
	if size <= small {
		span(0, size)
		return all
	}
	const head, tail, samples, sample = 16 * mib, 4 * mib, 128, 64 << 10
	span(0, head)
	span((size-tail)&^(block-1), size)
	for _, group := range []int64{1, 3, 5, 7, 9} {
		span(group*128*mib, group*128*mib+sample)
	}
	for n := range int64(samples) {
		offset := (size / samples * n) &^ (block - 1)
		span(offset, offset+sample)
	}
	return all
}

// superblock recognises a filesystem in a disk's first block.
func superblock(data []byte) host.Content {
	le, be := binary.LittleEndian, binary.BigEndian
	if bytes.HasPrefix(data, []byte("XFSB")) {
		return host.Content{
			FS: volume.XFS, UUID: uuid.UUID(data[32:]).String(), Size: uint64(be.Uint32(data[4:])) * be.Uint64(data[8:]),
			Unfinished: data[126] != 0, // sb_inprogress
		}
	}
	const extMagic, has64Bits, isJournal, maxLog = 0xef53, 0x80, 0x8, 6
	ext := data[1024:]
	logSize, incompatible := le.Uint32(ext[0x18:]), le.Uint32(ext[0x60:])
	if le.Uint16(ext[0x38:]) != extMagic || logSize > maxLog || incompatible&isJournal != 0 {
		return host.Content{}
	}
	blocks := uint64(le.Uint32(ext[0x4:]))
	if incompatible&has64Bits != 0 {
		blocks |= uint64(le.Uint32(ext[0x150:])) << 32
	}
	return host.Content{FS: volume.Ext4, UUID: uuid.UUID(ext[0x68:]).String(), Size: blocks << (10 + logSize)}
}

// signature is blkid's name for what a disk holds, or "".
func signature(ctx context.Context, path string) string {
	const ambivalent = 8
	cmd := exec.CommandContext(ctx, "blkid", "--probe", "--output", "export", path)
	output, _ := cmd.Output()
	if cmd.ProcessState != nil && cmd.ProcessState.ExitCode() == ambivalent {
		return "several signatures"
	}
	name := ""
	for line := range strings.Lines(string(output)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "PTTYPE":
			return "a " + sysfs.Tidy(value) + " partition table"
		case "TYPE":
			name = sysfs.Tidy(value)
		}
	}
	return name
}

// withSignature lets blkid object, as it would to a RAID member that begins like a filesystem.
// Its silence counts for nothing: it is just as silent when it cannot read.
func withSignature(content host.Content, name string) host.Content {
	agrees := name == content.FS || (content.FS == volume.Ext4 && slices.Contains([]string{"ext2", "ext3"}, name))
	if name == "" || agrees {
		return content
	}
	return host.Content{Other: name}
}
