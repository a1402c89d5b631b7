package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Often enough to meet any fault, and seldom enough to leave the emulated CPU to the product.
const writerPace = 50 * time.Millisecond

// writer goes round the first MiB of a device, writing each block and reading it back past the page cache.
type writer struct {
	file    *os.File
	block   []byte           // page-aligned, as O_DIRECT needs
	written map[int64][]byte // by offset; lacks a block whose write failed
	stop    func()
	done    chan struct{}

	mu      sync.Mutex
	stats   wire.WriterStats
	waiting time.Time // when the I/O in flight began; zero if there is none
}

// StartWriter starts a verifying writer on a device or file.
func (a *Agent) StartWriter(path string, id *wire.ID) error {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	block, err := unix.Mmap(-1, 0, wire.BlockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		file.Close()
		return err
	}
	stop := make(chan struct{})
	w := &writer{
		file:    file,
		block:   block,
		written: map[int64][]byte{},
		stop:    sync.OnceFunc(func() { close(stop) }),
		done:    make(chan struct{}),
		stats:   wire.WriterStats{Stamp: rand.Text()[:wire.StampSize]},
	}
	go w.run(stop)
	*id = a.writers.add(w)
	return nil
}

// WriterStats returns a writer's figures so far.
func (a *Agent) WriterStats(id wire.ID, stats *wire.WriterStats) error {
	w, err := a.writers.get(id)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	*stats = w.stats
	if !w.waiting.IsZero() {
		stats.LongestStall = max(stats.LongestStall, time.Since(w.waiting))
	}
	return nil
}

// StopWriter returns once the writer has checked every block a last time and closed the device.
func (a *Agent) StopWriter(id wire.ID, stats *wire.WriterStats) error {
	w, err := a.writers.get(id)
	if err != nil {
		return err
	}
	w.stop()
	<-w.done
	return a.WriterStats(id, stats)
}

func (w *writer) run(stop <-chan struct{}) {
	defer close(w.done)
	defer w.file.Close()
	pace := time.NewTicker(writerPace)
	defer pace.Stop()
	for n := 0; ; n++ {
		w.step(n)
		select {
		case <-pace.C:
		case <-stop:
			for offset := range w.written {
				w.measure(0, func() error { return w.verify(offset) })
			}
			return
		}
	}
}

// step also looks again at the next block, whose reuse would hide a write that was lost after it had been read back.
// The write comes first, so that what a fault holds up is nearly always a write.
func (w *writer) step(n int) {
	offset := func(n int) int64 { return int64(n % wire.WriterBlocks * wire.BlockSize) }
	w.measure(1, func() error { return w.write(offset(n), n) })
	if next := offset(n + 1); w.written[next] != nil {
		w.measure(0, func() error { return w.verify(next) })
	}
}

func (w *writer) write(offset int64, n int) error {
	delete(w.written, offset)
	want := []byte(wire.Block(w.stats.Stamp, n))
	copy(w.block, want)
	if _, err := w.file.WriteAt(w.block, offset); err != nil {
		return err
	}
	w.written[offset] = want
	return w.verify(offset)
}

func (w *writer) verify(offset int64) error {
	clear(w.block)
	if _, err := w.file.ReadAt(w.block, offset); err != nil {
		return err
	}
	if !bytes.Equal(w.block, w.written[offset]) {
		return fmt.Errorf("the block at %d does not hold what was written", offset)
	}
	return nil
}

func (w *writer) measure(writes int, io func() error) {
	w.mu.Lock()
	w.waiting = time.Now()
	w.mu.Unlock()

	err := io()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.stats.LongestStall = max(w.stats.LongestStall, time.Since(w.waiting))
	w.waiting = time.Time{}
	if err == nil {
		w.stats.Writes += writes
		return
	}
	w.stats.Errors++
	if w.stats.Errors == 1 {
		w.stats.FirstError = err.Error()
	}
}
