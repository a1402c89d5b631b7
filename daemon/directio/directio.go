// Package directio reads and writes a disk past the page cache, which may be from before another host wrote.
package directio

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Block is the largest sector size, so that I/O of whole blocks is always aligned.
const Block = 4 << 10

// Open opens a disk for reading.
func Open(path string) (*os.File, error) { return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0) }

// withBuffer lends aligned memory, which direct I/O needs.
func withBuffer(length int64, use func(buffer []byte) error) error {
	buffer, err := unix.Mmap(-1, 0, int(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer unix.Munmap(buffer) //nolint:errcheck // fails only for an address that was not mapped
	return use(buffer)
}

// Read reads any range of a disk. By itself, direct I/O takes only aligned offsets and lengths.
func Read(disk io.ReaderAt, offset, length int64) ([]byte, error) {
	if offset < 0 {
		return nil, errors.New("its metadata points outside the disk")
	}
	skipped := offset % Block
	data := make([]byte, length)
	err := withBuffer((skipped+length+Block-1)/Block*Block, func(buffer []byte) error {
		// A disk need not end on a block boundary, so a short read may still hold the range.
		n, err := disk.ReadAt(buffer, offset-skipped)
		if int64(n) < skipped+length {
			return fmt.Errorf("cannot read the disk at byte %d: %w", offset, err)
		}
		copy(data, buffer[skipped:])
		return nil
	})
	return data, err
}

// OpenForWriting opens a disk so that each write returns once it is on stable storage.
func OpenForWriting(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|unix.O_DIRECT|unix.O_DSYNC, 0)
}

// WriteZeros overwrites a range of whole sectors.
func WriteZeros(disk io.WriterAt, offset, length int64) error {
	return withBuffer(length, func(zeros []byte) error {
		_, err := disk.WriteAt(zeros, offset)
		return err
	})
}

// WriteBlock replaces one block of a disk with data and then zeros, and returns once that is on stable storage.
func WriteBlock(path string, offset int64, data []byte) error {
	disk, err := os.OpenFile(path, os.O_WRONLY|unix.O_DIRECT|unix.O_DSYNC, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	return withBuffer(Block, func(buffer []byte) error {
		copy(buffer, data)
		_, err := disk.WriteAt(buffer, offset)
		return err
	})
}
