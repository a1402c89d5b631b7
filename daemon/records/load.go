package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/lund-storage/lund/daemon/volume"
)

// Unreadable is a record that could not be loaded.
type Unreadable struct {
	File  string // volume.FileName of the volume's name
	Path  string // where it is now
	Newer bool   // a later lund wrote it, and it was left alone
	// ReadFailed is set if the file could not be read at all. That says nothing of its content, so it was left alone.
	ReadFailed bool
	Err        error // nil if it was set aside by an earlier start
}

var (
	errNewer      = errors.New("a newer lund wrote it")
	errNoRecord   = errors.New("there is no record")
	errReadFailed = errors.New("cannot read it")
)

// Peek is Load for directories that another process may have open. It changes nothing.
func Peek(dir, pendingDir string) ([]Record, []Unreadable, error) {
	return storeIn(dir, pendingDir).Load()
}

// Load reads every record. It moves damaged ones aside, and reports them until they are forgotten.
func (s *Store) Load() (loaded []Record, unreadable []Unreadable, _ error) {
	// The pending ones come first, since a flush moves them to the others.
	pending, pendingErr := recordFiles(s.pending)
	durable, durableErr := recordFiles(s.volumes)
	if pendingErr != nil || durableErr != nil {
		return nil, nil, errors.Join(pendingErr, durableErr)
	}
	files := slices.Compact(slices.Sorted(slices.Values(slices.Concat(pending, durable))))
	for _, file := range files {
		record, failure := s.Reload(file)
		if record != nil {
			loaded = append(loaded, *record)
		}
		if failure != nil {
			unreadable = append(unreadable, *failure)
		}
	}
	earlier, _ := recordFiles(s.damaged) // they are only reported
	for _, file := range earlier {
		if !slices.Contains(files, file) {
			unreadable = append(unreadable, Unreadable{File: file, Path: filepath.Join(s.damaged, file+suffix)})
		}
	}
	return loaded, unreadable, nil
}

// Reload is Load for one File. It returns two nils if the record has gone.
func (s *Store) Reload(file string) (*Record, *Unreadable) {
	record, err := s.readCurrent(file)
	failure := &Unreadable{File: file, Path: filepath.Join(s.volumes, file+suffix), Err: err}
	switch {
	case err == nil:
		return &record, nil
	case errors.Is(err, errNoRecord):
		return nil, nil
	case errors.Is(err, errNewer):
		failure.Newer = true
	case errors.Is(err, errReadFailed):
		failure.ReadFailed = true
	default:
		failure.Path = s.setAside(failure.Path)
	}
	return nil, failure
}

// setAside returns where the file ends up. If it cannot move, it is just as unused where it is.
func (s *Store) setAside(path string) string {
	aside := filepath.Join(s.damaged, filepath.Base(path))
	if s.lock == nil || os.MkdirAll(s.damaged, 0o700) != nil || os.Rename(path, aside) != nil {
		return path
	}
	return aside
}

// readCurrent reads a record with its pending change, if it has one.
func (s *Store) readCurrent(file string) (Record, error) {
	data, err := os.ReadFile(filepath.Join(s.pending, file+suffix))
	if err == nil && len(data) == 0 {
		return Record{}, errNoRecord
	}
	durable := filepath.Join(s.volumes, file+suffix)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = os.ReadFile(durable)
	}
	switch {
	case err == nil:
		return decode(data, file)
	case isAbsent(durable):
		return Record{}, errNoRecord
	}
	return Record{}, fmt.Errorf("%w: %w", errReadFailed, err)
}

func decode(data []byte, file string) (Record, error) {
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
	record, err := decodeFormat(data, header.Format)
	if err != nil {
		return Record{}, errors.New("it has an unknown field or a value of the wrong kind")
	}
	if volume.FileName(record.Spec.Name) != file {
		return Record{}, fmt.Errorf("it describes another volume, %s", volume.Quote(record.Spec.Name))
	}
	return record, record.check()
}

func decodeFormat(data []byte, format int) (Record, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if format == 1 {
		var old format1
		err := decoder.Decode(&old)
		if err == nil && !reflect.ValueOf(old.LUN).IsZero() {
			err = errors.New("format 1 has no such object") // the migration would drop it
		}
		return old.migrate(), err
	}
	var record Record
	err := decoder.Decode(&record)
	return record, err
}
