package filesystems

import (
	"errors"
	"io"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/directio"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/luks"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// inspectDecrypted is inspect for the decrypted device of an encrypted volume. A sector that was never written
// decrypts to noise, so the device below has to say which those are.
func (f *Filesystems) inspectDecrypted(device string, decrypted io.ReaderAt, size int64) (host.Content, error) {
	below, err := sysfs.List(f.sys, "class/block", device, "slaves")
	if len(below) != 1 {
		return host.Content{}, errors.Join(errors.New("the decrypted device has no disk below it"), err)
	}
	encrypted, err := directio.Open(filepath.Join(f.dev, below[0]))
	if err != nil {
		return host.Content{}, err
	}
	defer encrypted.Close()
	header, err := luks.HeaderOf(encrypted)
	if header == nil {
		return host.Content{}, errors.Join(errors.New("its LUKS header cannot be read"), err)
	}
	return inspect(writtenSectors{decrypted, encrypted, int64(header.DataOffset)}, size)
}

// writtenSectors reads a decrypted device, with zeros for each sector whose encrypted form is all zeros.
// No data encrypts to that, so such a sector has never been written.
type writtenSectors struct {
	decrypted, encrypted io.ReaderAt
	dataOffset           int64
}

func (w writtenSectors) ReadAt(buffer []byte, offset int64) (int, error) {
	// The encrypted side comes second, so that a sector which is written in between is not taken for unwritten.
	n, err := w.decrypted.ReadAt(buffer, offset)
	if err != nil {
		return n, err
	}
	stored, err := directio.Read(w.encrypted, w.dataOffset+offset, int64(n))
	if err != nil {
		return 0, err
	}
	for start := 0; start < n; start += sysfs.SectorSize {
		end := min(start+sysfs.SectorSize, n)
		if zero(stored[start:end]) {
			clear(buffer[start:end])
		}
	}
	return n, nil
}
