package records

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/volume"
)

// Dir is where the daemon keeps its store.
const Dir = "/var/lib/lund"

const (
	suffix  = ".json"
	keySize = 32
)

// Store is the state directory. Calls for different volumes may run at the same time.
type Store struct {
	dir, volumes, damaged, pending string

	lock      *os.File     // nil while peeking
	mu        sync.RWMutex // shared by saves and deletions, and exclusive for Flush
	postponed chan struct{}

	key       []byte
	keyOnDisk bool // as of Open

	prepareMu sync.Mutex
	prepared  bool

	unsyncedMu sync.Mutex
	unsynced   map[string]*Record // by file: what a power cut may bring back, though the file reads otherwise; nil for no record
}

func storeIn(dir, pendingDir string) *Store {
	return &Store{
		dir: dir, volumes: filepath.Join(dir, "volumes"), damaged: filepath.Join(dir, "damaged"), pending: pendingDir,
		postponed: make(chan struct{}, 1), unsynced: map[string]*Record{},
	}
}

// Open takes the directory for this process alone. It needs no write to succeed, once the directory exists.
func Open(dir, pendingDir string) (*Store, error) {
	s := storeIn(dir, pendingDir)
	err := os.MkdirAll(dir, 0o700)
	if err != nil {
		return nil, fmt.Errorf("cannot create the state directory: %w", err)
	}
	// Locking the directory itself needs no free space, and leaves no file that could be deleted.
	s.lock, err = os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = s.claim()
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) claim() error {
	err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another lund is already running: it holds %s", s.dir)
	}
	if err != nil {
		return fmt.Errorf("cannot lock %s: %w", s.dir, err)
	}
	s.key, err = os.ReadFile(filepath.Join(s.dir, "key"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.keyOnDisk = len(s.key) == keySize
	if !s.keyOnDisk {
		s.key = make([]byte, keySize)
		_, _ = rand.Read(s.key) // never fails
	}
	_ = s.prepare() // every write repeats it
	unfinished, _ := filepath.Glob(filepath.Join(s.volumes, "*"+partial))
	for _, path := range unfinished {
		_ = os.Remove(path) // harmless if it stays
	}
	return nil
}

// prepare makes the directory ready for records. Their iface names are made from the key, so that goes to disk first.
func (s *Store) prepare() error {
	s.prepareMu.Lock()
	defer s.prepareMu.Unlock()
	if s.prepared {
		return nil
	}
	err := errors.Join(s.lock.Chmod(0o700), os.MkdirAll(s.volumes, 0o700))
	if err == nil && !s.keyOnDisk {
		err = WriteDurably(filepath.Join(s.dir, "key"), s.key)
	}
	s.prepared = err == nil
	return err
}

func (s *Store) write(path string, data []byte) error {
	err := s.prepare()
	if err != nil {
		return err
	}
	return WriteDurably(path, data)
}

// Close lets another process open the directory.
func (s *Store) Close() error { return s.lock.Close() }

// Key is a random secret of this host, for names that must not betray what they are made from.
func (s *Store) Key() []byte { return s.key }

// Save replaces a record in one step, and returns once it would survive a power cut.
// If the state directory refuses a change that a reboot may safely undo, that change is left pending.
func (s *Store) Save(record Record) error {
	record.Format = Format
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	file := volume.FileName(record.Spec.Name)
	s.mu.RLock()
	defer s.mu.RUnlock()
	old := s.lastSaved(file)
	// A pending change would hide this one.
	err = s.flushFile(file)
	if err == nil {
		err = s.write(filepath.Join(s.volumes, file+suffix), data)
	}
	if err != nil && mayWait(old, record) {
		err = s.postpone(file, data, err)
	}
	if err == nil {
		s.forgetUnsynced(file)
	}
	if errors.Is(err, errUnsynced) {
		s.noteUnsynced(file, old)
	}
	return err
}

// lastSaved returns the record as the last Save that succeeded has left it, or nil.
func (s *Store) lastSaved(file string) *Record {
	s.unsyncedMu.Lock()
	before, isUnsynced := s.unsynced[file]
	s.unsyncedMu.Unlock()
	if isUnsynced {
		return before
	}
	current, err := s.readCurrent(file)
	if err != nil {
		return nil
	}
	return &current
}

func (s *Store) noteUnsynced(file string, before *Record) {
	s.unsyncedMu.Lock()
	defer s.unsyncedMu.Unlock()
	s.unsynced[file] = before
}

func (s *Store) forgetUnsynced(file string) {
	s.unsyncedMu.Lock()
	defer s.unsyncedMu.Unlock()
	delete(s.unsynced, file)
}

// Delete removes a record for good, or leaves that pending.
func (s *Store) Delete(name string) error {
	file := volume.FileName(name)
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.forgetUnsynced(file)
	err := RemoveDurably(filepath.Join(s.volumes, file+suffix))
	if err != nil {
		return s.postpone(file, nil, err)
	}
	return RemoveDurably(filepath.Join(s.pending, file+suffix))
}

// Forget removes the damaged record of this File, if there is one.
func (s *Store) Forget(file string) error {
	return RemoveDurably(filepath.Join(s.damaged, file+suffix))
}
