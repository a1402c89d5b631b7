package records

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
)

// A state directory that is full or read-only must not stop an unmount, a detach or a repair.
// Their changes then wait in a directory in memory, where they outlast a crash of lund but not a
// reboot. A file there takes the place of the record's own, and an empty one stands for a deletion.

// PendingDir is where the daemon keeps the changes that its state directory has refused.
const PendingDir = "/run/lund/records"

// flushInterval is how often the state directory is tried again.
const flushInterval = 5 * time.Second

// needsDisk reports whether a change would do harm if a reboot undid it. That is so if it promises
// something beyond this boot, or if it is the only proof of something that lund does to the LUN.
func needsDisk(old, next Record) bool {
	takesBackUpdate := old.Previous != nil && next.Previous == nil && sameJSON(next.Spec, old.Previous.Spec)
	sameSettings := takesBackUpdate || (sameJSON(old.Spec, next.Spec) && sameJSON(old.Previous, next.Previous))
	sameIdentity := old.LUN.WWID == next.LUN.WWID && old.Established == next.Established && old.Declaration == next.Declaration
	addsKey := slices.ContainsFunc(next.LUN.OwnKeys, func(key fencing.Key) bool { return !slices.Contains(old.LUN.OwnKeys, key) })
	was, is := old.Filesystem, next.Filesystem
	sameFilesystem := was.Type == is.Type && was.UUID == is.UUID && was.Formatting == is.Formatting && (was.Grow || !is.Grow)
	addsMount := slices.ContainsFunc(next.Mounts, func(m Mount) bool { return !m.Dormant && !old.asksFor(m) })
	return !sameSettings || !sameIdentity || addsKey || !sameFilesystem || addsMount
}

func (r Record) asksFor(mount Mount) bool {
	return slices.ContainsFunc(r.Mounts, func(m Mount) bool { return !m.Dormant && sameJSON(m.Mount, mount.Mount) })
}

// sameJSON compares as the format does, to which an empty list and a missing one are the same.
func sameJSON[T any](a, b T) bool {
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

// mayWait reports whether a record can do without the state directory for now. A probe's never outlasts its process.
func mayWait(old *Record, next Record) bool {
	return next.Probe || (old != nil && !needsDisk(*old, next))
}

// postpone keeps a record's new content, or nil for its deletion, until the state directory takes it.
func (s *Store) postpone(file string, data []byte, refusal error) error {
	err := os.MkdirAll(s.pending, 0o700)
	if err == nil {
		err = WriteDurably(filepath.Join(s.pending, file+suffix), data)
	}
	if err != nil {
		return errors.Join(refusal, err)
	}
	select {
	case s.postponed <- struct{}{}:
	default:
	}
	return nil
}

// flushFile moves a record's pending change, if it has one, to the state directory.
func (s *Store) flushFile(file string) error {
	pending, durable := filepath.Join(s.pending, file+suffix), filepath.Join(s.volumes, file+suffix)
	data, err := os.ReadFile(pending)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && len(data) == 0:
		err = RemoveDurably(durable)
	case err == nil:
		err = s.write(durable, data)
	}
	if err != nil {
		return err
	}
	return os.Remove(pending)
}

// Flush moves every pending change to the state directory.
func (s *Store) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	files, err := recordFiles(s.pending)
	for _, file := range files {
		err = errors.Join(err, s.flushFile(file))
	}
	return err
}

// KeepFlushing repeats Flush while any change is pending, and once more when ctx ends.
func (s *Store) KeepFlushing(ctx context.Context, log *slog.Logger) {
	behind := false
	for {
		err := s.Flush()
		switch {
		case err != nil && !behind:
			log.Error("cannot write the records; changes wait in memory, and a reboot before they are written undoes them", "error", err)
		case err == nil && behind:
			log.Info("the records are on disk again")
		}
		behind = err != nil
		if ctx.Err() != nil {
			return
		}
		var retry <-chan time.Time
		if behind {
			retry = time.After(flushInterval)
		}
		select {
		case <-s.postponed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// recordFiles lists the records in a directory, which need not exist, without their suffix.
func recordFiles(dir string) (files []string, _ error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		file, isRecord := strings.CutSuffix(entry.Name(), suffix)
		if isRecord {
			files = append(files, file)
		}
	}
	return files, err
}
