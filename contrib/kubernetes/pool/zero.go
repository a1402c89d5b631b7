package pool

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/lund-storage/lund/daemon/directio"
)

const (
	chunkSize = 4 << 20
	// checkInterval is how soon a wipe stops if someone has rescued its volume.
	checkInterval = 10 * time.Second
)

// device is a disk that is open for direct I/O.
type device interface {
	io.ReaderAt
	io.WriterAt
}

func zero(ctx context.Context, path string, mayGoOn func() error) error {
	disk, err := directio.OpenForWriting(path)
	if err != nil {
		return err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return zeroAll(ctx, disk, size, mayGoOn)
}

// zeroAll writes zeros, since a discard need not leave any, and reads them back. It writes only where there is
// something else, so a thin LUN does not grow, and a wipe that was cut short does not write anything twice.
func zeroAll(ctx context.Context, disk device, size int64, mayGoOn func() error) error {
	zeros := make([]byte, chunkSize)
	checks := time.Tick(checkInterval)
	for offset := int64(0); offset < size; offset += chunkSize {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-checks:
			err := mayGoOn()
			if err != nil {
				return err
			}
		default:
		}
		err := zeroChunk(disk, offset, zeros[:min(chunkSize, size-offset)])
		if err != nil {
			return err
		}
	}
	return mayGoOn()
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
