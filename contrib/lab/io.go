package lab

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// CheckIO proves that a device is the given disk: what is written to it arrives in the backing file and can be read back.
// It uses the block after the first MiB, so that it can run beside a Writer.
func (h *Host) CheckIO(device string, d *Disk) {
	h.t.Helper()
	const size, block = 4096, 256
	data := strings.Repeat(rand.Text()[:16], size/16)
	// Without nocreat, dd would make a regular file at the end of a dangling link.
	script := fmt.Sprintf(`dd of="$1" bs=%d seek=%d count=1 iflag=fullblock oflag=direct conv=notrunc,nocreat &&
		dd if="$1" bs=%[1]d skip=%[2]d count=1 iflag=direct`, size, block)
	r := h.Exec(Command{Args: []string{"sh", "-c", script, "sh", device}, Stdin: data})
	switch {
	case r.Code != 0:
		h.t.Fatalf("I/O on %s failed: %s", device, r.Stderr)
	case r.Stdout != data:
		h.t.Fatalf("%s does not return what was written to it", device)
	case d.Read(size*block, size) != data:
		h.t.Fatalf("what was written to %s did not reach the disk %s", device, d.WWID)
	}
}

// WriterStats is what a Writer has seen.
type WriterStats = wire.WriterStats

// Writer keeps writing to the first MiB of a device, past the page cache, and reads every block back.
type Writer struct {
	host   *Host
	device string
	id     wire.ID
}

// StartWriter starts a writer and waits for its first write. It holds the device open until it is stopped.
func (h *Host) StartWriter(device string) *Writer {
	h.t.Helper()
	w := &Writer{host: h, device: device}
	h.call("StartWriter", device, &w.id)
	h.stopLater(func() { w.Stop() })
	w.WaitForProgress()
	return w
}

// Stats returns the figures so far.
func (w *Writer) Stats() WriterStats {
	w.host.t.Helper()
	var stats WriterStats
	w.host.call("WriterStats", w.id, &stats)
	return stats
}

// WaitForProgress waits for a write that begins after this call to succeed.
func (w *Writer) WaitForProgress() {
	w.host.t.Helper()
	before := w.Stats().Writes
	w.host.scene.Eventually("a write to "+w.device, func() error {
		if stats := w.Stats(); stats.Writes < before+2 {
			return fmt.Errorf("%+v", stats)
		}
		return nil
	})
}

// Stop reads every block a last time, closes the device and returns the figures.
func (w *Writer) Stop() WriterStats {
	w.host.t.Helper()
	var stats WriterStats
	w.host.call("StopWriter", w.id, &stats)
	return stats
}

// Finish is Stop for a writer that must still be writing, and must never have seen an error.
func (w *Writer) Finish() WriterStats {
	w.host.t.Helper()
	w.WaitForProgress()
	stats := w.Stop()
	if stats.Errors > 0 {
		w.host.t.Fatalf("the writer on %s saw %d errors, first: %s", w.device, stats.Errors, stats.FirstError)
	}
	return stats
}

// CheckWrites proves from the backing file that a writer on the whole disk has lost no acknowledged write.
// The figures must be from before its first error, and it must no longer reach the disk; its host may be gone.
func (d *Disk) CheckWrites(stats WriterStats) {
	d.scene.t.Helper()
	if err := missingWrite(d.Read(0, wire.WriterBlocks*wire.BlockSize), stats); err != nil {
		d.scene.t.Fatalf("the disk %s: %v", d.WWID, err)
	}
}

func missingWrite(content string, stats WriterStats) error {
	if stats.Errors > 0 {
		return fmt.Errorf("the writer saw %d errors, first: %s", stats.Errors, stats.FirstError)
	}
	block := func(n int) string { return content[n%wire.WriterBlocks*wire.BlockSize:][:wire.BlockSize] }
	// A write begins only once the one before is acknowledged, so the disk also tells of those after the figures.
	last := stats.Writes - 1
	for i := range wire.WriterBlocks {
		line, _, _ := strings.Cut(block(i), "\n")
		if number, ours := strings.CutPrefix(line, stats.Stamp); ours {
			n, _ := strconv.Atoi(number) // a damaged block is found below
			last = max(last, n)
		}
	}
	for n := max(0, last-wire.WriterBlocks+1); n <= last; n++ {
		if block(n) != wire.Block(stats.Stamp, n) {
			return fmt.Errorf("write %d of 0 to %d is missing: its block begins %q", n, last, block(n)[:2*wire.StampSize])
		}
	}
	return nil
}

// KillFilesystem returns once a filesystem that has no path has died. It survives a failed write of data, but not one to its journal.
// On Linux 6.1, touch and sync go on succeeding on a dead ext4, but it refuses a new directory.
func (h *Host) KillFilesystem(directory string) {
	h.t.Helper()
	h.Shell(`while touch "$1" && sync "$1"; do
		case $(mkdir "$1/x" 2>&1 && rmdir "$1/x") in *Read-only*) break ;; esac
	done`, directory)
}
