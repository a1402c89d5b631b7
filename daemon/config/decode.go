package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/lund-storage/lund/daemon/volume"
)

const maxFile = 1 << 20

// decode reads a TOML file strictly. Its errors name the line but never quote it, since it may
// hold a secret.
func decode[T any](path string, into *T) (fs.FileMode, error) {
	// A pipe in the file's place must not hang the daemon.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s: not a regular file", path)
	case info.Size() > maxFile:
		return 0, fmt.Errorf("%s: larger than the limit of 1 MiB", path)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFile))
	if err != nil {
		return 0, err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(into)
	var unknown *toml.StrictMissingError
	var bad *toml.DecodeError
	switch {
	case err == nil:
		return info.Mode(), nil
	case errors.As(err, &unknown):
		line, _ := unknown.Errors[0].Position()
		return 0, fmt.Errorf("%s:%d: unknown key %s", path, line, volume.Quote(strings.Join(unknown.Errors[0].Key(), ".")))
	case errors.As(err, &bad):
		line, _ := bad.Position()
		return 0, fmt.Errorf("%s:%d: %s", path, line, strings.TrimPrefix(bad.Error(), "toml: "))
	}
	return 0, fmt.Errorf("%s: %w", path, err)
}

// duration and rideOut are structs so that the decoder hands them a bare number as text, and
// does not take it for nanoseconds.
type (
	duration struct{ value time.Duration }
	rideOut  struct{ value volume.RideOut }
)

func (d *duration) UnmarshalText(text []byte) (err error) {
	d.value, err = volume.ParseDuration(string(text))
	return err
}

func (r *rideOut) UnmarshalText(text []byte) error { return r.value.UnmarshalText(text) }
