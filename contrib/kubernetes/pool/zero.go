package pool

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/lund-storage/lund/daemon/directio"
)

const chunkSize = 4 << 20

// device is a disk that is open for direct I/O.
type device interface {
	io.ReaderAt
	io.WriterAt
}

func zero(ctx context.Context, path string) error {
	disk, err := directio.OpenForWriting(path)
	if err != nil {
		return err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return zeroAll(ctx, disk, size)
}

// zeroAll writes zeros, since a discard need not leave any, and reads them back. It writes only where there is
// something else, so a thin LUN does not grow, and a wipe that was cut short does not write anything twice.
func zeroAll(ctx context.Context, disk device, size int64) error {
	zeros := make([]byte, chunkSize)
	for offset := int64(0); offset < size; offset += chunkSize {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err := zeroChunk(disk, offset, zeros[:min(chunkSize, size-offset)])
		if err != nil {
			return err
		}
	}
	return nil
}

func zeroChunk(disk device, offset int64, zeros []byte) error {
	length := int64(len(zeros))
	data, err := directio.Read(disk, offset, length)
	if err != nil || bytes.Equal(data, zeros) {
		return err
	}
	err = directio.WriteZeros(disk, offset, length)
	if err != nil {
		return err
	}
	data, err = directio.Read(disk, offset, length)
	if err == nil && !bytes.Equal(data, zeros) {
		return fmt.Errorf("the LUN still has data after byte %d, although zeros were written there", offset)
	}
	return err
}
