// Package config reads the administrator's files: lund.toml and the volumes in volumes.d.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// Dir is where the files are.
const Dir = "/etc/lund"

const volumesDir = "volumes.d"

// SettingsFile is the lund.toml of a directory like [Dir].
func SettingsFile(dir string) string { return filepath.Join(dir, "lund.toml") }

// VolumesDir is its volumes.d.
func VolumesDir(dir string) string { return filepath.Join(dir, volumesDir) }

// Settings are what lund.toml says.
type Settings struct {
	volume.Settings
	MetricsAddress string // empty for none
}

// Default returns the settings of a host with no lund.toml.
func Default() Settings {
	return Settings{Settings: volume.Settings{
		Defaults: volume.BuiltinDefaults(),
		// With 3 s for a TCP probe and time for a login, a portal is back in use within 10 s.
		RetryInterval: 4 * time.Second,
		// iscsid reconnects under this timeout too. TCP resends its SYN after 1, 3, 7 and 15 s,
		// so anything longer leaves 8 s in which a portal's return goes unseen.
		LoginTimeout:  8 * time.Second,
		CheckInterval: 30 * time.Second,
	}}
}

type settingsFile struct {
	RetryInterval duration `toml:"retry_interval"`
	LoginTimeout  duration `toml:"login_timeout"`
	CheckInterval duration `toml:"check_interval"`
	Metrics       address  `toml:"metrics_address"`
	Defaults      struct {
		MinPaths number   `toml:"min_paths"`
		Grace    duration `toml:"grace"`
		Timeout  duration `toml:"timeout"`
		RideOut  rideOut  `toml:"ride_out"`
	} `toml:"defaults"`
	Replacements map[string]string `toml:"portal_replacements"`
}

// Read reads lund.toml, which need not exist. With an error it returns the defaults.
func Read(path string) (Settings, error) {
	s := Default()
	file := settingsFile{
		RetryInterval: duration{s.RetryInterval}, LoginTimeout: duration{s.LoginTimeout}, CheckInterval: duration{s.CheckInterval},
	}
	d := &file.Defaults
	d.MinPaths, d.Grace.value, d.Timeout.value = number(s.Defaults.Wait.MinPaths), s.Defaults.Wait.Grace, s.Defaults.Wait.Timeout
	d.RideOut.value = s.Defaults.RideOut
	if _, err := decode(path, &file); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	given := volume.Settings{
		RetryInterval: file.RetryInterval.value, LoginTimeout: file.LoginTimeout.value, CheckInterval: file.CheckInterval.value,
		Defaults: volume.Defaults{
			Wait:    volume.Wait{MinPaths: int(d.MinPaths), Grace: d.Grace.value, Timeout: d.Timeout.value},
			RideOut: d.RideOut.value,
		},
	}
	var err error
	given.Replacements, err = replacements(file.Replacements)
	if err = cmp.Or(err, given.Defaults.Wait.Check(),
		atLeastASecond("retry_interval", given.RetryInterval),
		atLeastASecond("login_timeout", given.LoginTimeout),
		atLeastASecond("check_interval", given.CheckInterval),
	); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return Settings{given, file.Metrics.value}, nil
}

func atLeastASecond(key string, d time.Duration) error {
	if d < time.Second {
		return fmt.Errorf("%s must be at least 1s", key)
	}
	return nil
}

func replacements(texts map[string]string) (map[volume.Portal]volume.Portal, error) {
	portals := map[volume.Portal]volume.Portal{}
	for fromText, toText := range texts {
		from, fromErr := volume.ParsePortal(fromText)
		to, toErr := volume.ParsePortal(toText)
		if err := cmp.Or(fromErr, toErr); err != nil {
			return nil, fmt.Errorf("portal_replacements: %w", err)
		}
		if other, ok := portals[from]; ok && other != to {
			return nil, fmt.Errorf("portal_replacements: %s is given two replacements", from)
		}
		portals[from] = to
	}
	return portals, nil
}
