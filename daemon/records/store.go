package records

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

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
	volumes, damaged string
	lock             *os.File // nil while peeking
	key              []byte
}

// Unreadable is a record that could not be loaded.
type Unreadable struct {
	File  string // volume.FileName of the volume's name
	Path  string // where it is now
	Newer bool   // a later lund wrote it, and it was left alone
	Err   error  // nil if it was set aside by an earlier start
}

func storeIn(dir string) *Store {
	return &Store{volumes: filepath.Join(dir, "volumes"), damaged: filepath.Join(dir, "damaged")}
}

// Peek is Load for a directory that another process may have open. It changes nothing.
func Peek(dir string) ([]Record, []Unreadable, error) { return storeIn(dir).Load() }

// Open takes the directory for this process alone, and creates what is missing.
func Open(dir string) (*Store, error) {
	s := storeIn(dir)
	if err := os.MkdirAll(s.volumes, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the state directory: %w", err)
	}
	// Locking the directory itself needs no free space, and leaves no file that could be deleted.
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	s.lock = lock
	if err := s.claim(dir); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) claim(dir string) error {
	if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another lund is already running: it holds %s", dir)
	} else if err != nil {
		return fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	if err := s.lock.Chmod(0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, "key")
	key, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(key) != keySize {
		key = make([]byte, keySize)
		_, _ = rand.Read(key) // never fails
		if err := writeDurably(path, key); err != nil {
			return err
		}
	}
	s.key = key
	return nil
}

// Close lets another process open the directory.
func (s *Store) Close() error { return s.lock.Close() }

// Key is a random secret of this host, for names that must not betray what they are made from.
func (s *Store) Key() []byte { return s.key }

// Load reads every record. It moves damaged ones aside, and reports them until they are forgotten.
func (s *Store) Load() (loaded []Record, unreadable []Unreadable, err error) {
	entries, err := os.ReadDir(s.volumes)
	if err != nil {
		return nil, nil, err
	}
	seen := map[string]bool{}
	for _, entry := range entries {
		path := filepath.Join(s.volumes, entry.Name())
		if strings.HasSuffix(entry.Name(), partial) && s.lock != nil {
			_ = os.Remove(path) // a save that never finished; harmless if it stays
		}
		file, ok := strings.CutSuffix(entry.Name(), suffix)
		if !ok {
			continue
		}
		seen[file] = true
		record, err := read(path, file)
		switch {
		case err == nil:
			loaded = append(loaded, record)
		case errors.Is(err, fs.ErrNotExist) && s.lock == nil: // just detached
		case errors.Is(err, errNewer):
			unreadable = append(unreadable, Unreadable{File: file, Path: path, Newer: true, Err: err})
		default:
			unreadable = append(unreadable, Unreadable{File: file, Path: s.setAside(path), Err: err})
		}
	}
	earlier, _ := os.ReadDir(s.damaged) // absent until a record is damaged
	for _, entry := range earlier {
		if file, ok := strings.CutSuffix(entry.Name(), suffix); ok && !seen[file] {
			unreadable = append(unreadable, Unreadable{File: file, Path: filepath.Join(s.damaged, entry.Name())})
		}
	}
	return loaded, unreadable, nil
}

// setAside returns where the file ends up. If it cannot move, it is just as unused where it is.
func (s *Store) setAside(path string) string {
	aside := filepath.Join(s.damaged, filepath.Base(path))
	if s.lock == nil || os.MkdirAll(s.damaged, 0o700) != nil || os.Rename(path, aside) != nil {
		return path
	}
	return aside
}

var errNewer = errors.New("a newer lund wrote it")

func read(path, file string) (Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Record{}, err
	}
	// The JSON package's own messages can quote the file, which holds secrets.
	var header struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &header) != nil || header.Format < 1 {
		return Record{}, errors.New("it is not JSON with a format version")
	}
	if header.Format > Format {
		return Record{}, fmt.Errorf("%w, in format %d; this one reads up to %d", errNewer, header.Format, Format)
	}
	var record Record
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&record) != nil {
		return Record{}, errors.New("it has an unknown field or a value of the wrong kind")
	}
	if volume.FileName(record.Spec.Name) != file {
		return Record{}, fmt.Errorf("it describes another volume, %s", volume.Quote(record.Spec.Name))
	}
	record.migrate()
	return record, record.check()
}

// Save replaces a record in one step, and returns once it would survive a power cut.
func (s *Store) Save(record Record) error {
	record.Format = Format
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	return writeDurably(filepath.Join(s.volumes, volume.FileName(record.Spec.Name)+suffix), append(data, '\n'))
}

// Delete removes a record for good.
func (s *Store) Delete(name string) error {
	return removeDurably(filepath.Join(s.volumes, volume.FileName(name)+suffix))
}

// Forget removes the damaged record of this File, if there is one.
func (s *Store) Forget(file string) error {
	return removeDurably(filepath.Join(s.damaged, file+suffix))
}
