package drains

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// format is the version of the file's layout. Any new field needs a new one.
const format = 1

// file is where the drains are stored. It exists only while there are any.
type file string

func fileIn(dir string) file { return file(filepath.Join(dir, "drains.json")) }

type content struct {
	Format int           `json:"format"`
	Drains volume.Drains `json:"drains"`
}

var errNewer = volume.Errorf(volume.Unsupported, "a newer lund wrote it")

func (f file) load() (volume.Drains, error) {
	var stored content
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if stored.Format > format {
		err = errNewer
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", f, err)
	}
	return stored.Drains, nil
}

func (f file) save(drains volume.Drains) error {
	_, err := f.load()
	if errors.Is(err, errNewer) {
		return err
	}
	if len(drains) == 0 {
		return records.RemoveDurably(string(f))
	}
	data, err := json.MarshalIndent(content{format, drains}, "", "  ")
	if err != nil {
		return err
	}
	return records.WriteDurably(string(f), append(data, '\n'))
}
