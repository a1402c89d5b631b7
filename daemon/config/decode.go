package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/pelletier/go-toml/v2"

	"github.com/lund-storage/lund/daemon/volume"
)

const maxFile = 1 << 20

// read returns a file as UTF-8, whatever its byte order mark says.
func read(path string) ([]byte, fs.FileMode, error) {
	// A pipe in the file's place must not hang the daemon.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%s: not a regular file", path)
	case info.Size() > maxFile:
		return nil, 0, fmt.Errorf("%s: larger than the limit of 1 MiB", path)
	}
	data, err := volume.ReadText(file, maxFile)
	return data, info.Mode(), err
}

// decode reads a TOML file strictly. Its errors name the line but never quote it, since it may
// hold a secret.
func (s *schema) decode(path string) (fs.FileMode, error) {
	data, mode, err := read(path)
	if err != nil {
		return 0, err
	}
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(s.structOf("").Interface())
	bad, hasLine := errors.AsType[*toml.DecodeError](err)
	if hasLine {
		line, cause := s.explain(err, bad, data)
		return 0, fmt.Errorf("%s:%d: %s", path, line, cause)
	}
	for _, finish := range s.finish {
		err = cmp.Or(err, finish())
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return mode, nil
}
