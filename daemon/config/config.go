// Package config reads the administrator's files: lund.toml and the volumes in volumes.d.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/volume"
)

// Default returns the settings of a host with no lund.toml.
func Default() engine.Settings {
	return engine.Settings{
		Defaults: volume.BuiltinDefaults(),
		// With 3 s for a TCP probe and time for a login, a portal is back in use within 10 s.
		RetryInterval: 4 * time.Second,
		// iscsid reconnects under this timeout too. TCP resends its SYN after 1, 3, 7 and 15 s,
		// so anything longer leaves 8 s in which a portal's return goes unseen.
		LoginTimeout:  8 * time.Second,
		CheckInterval: 30 * time.Second,
	}
}

type settingsFile struct {
	RetryInterval duration `toml:"retry_interval"`
	LoginTimeout  duration `toml:"login_timeout"`
	CheckInterval duration `toml:"check_interval"`
	Defaults      struct {
		MinPaths int      `toml:"min_paths"`
		Grace    duration `toml:"grace"`
		Timeout  duration `toml:"timeout"`
		RideOut  rideOut  `toml:"ride_out"`
	} `toml:"defaults"`
	Replacements map[string]string `toml:"portal_replacements"`
}

// Settings reads lund.toml, which need not exist.
func Settings(path string) (engine.Settings, error) {
	s := Default()
	file := settingsFile{
		RetryInterval: duration{s.RetryInterval}, LoginTimeout: duration{s.LoginTimeout}, CheckInterval: duration{s.CheckInterval},
	}
	d := &file.Defaults
	d.MinPaths, d.Grace.value, d.Timeout.value = s.Defaults.Wait.MinPaths, s.Defaults.Wait.Grace, s.Defaults.Wait.Timeout
	d.RideOut.value = s.Defaults.RideOut
	if _, err := decode(path, &file); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	read := engine.Settings{
		RetryInterval: file.RetryInterval.value, LoginTimeout: file.LoginTimeout.value, CheckInterval: file.CheckInterval.value,
		Defaults: volume.Defaults{
			Wait:    volume.Wait{MinPaths: d.MinPaths, Grace: d.Grace.value, Timeout: d.Timeout.value},
			RideOut: d.RideOut.value,
		},
	}
	var err error
	read.Replacements, err = replacements(file.Replacements)
	if err = cmp.Or(err, read.Defaults.Wait.Check(),
		atLeastASecond("retry_interval", read.RetryInterval),
		atLeastASecond("login_timeout", read.LoginTimeout),
		atLeastASecond("check_interval", read.CheckInterval),
	); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return read, nil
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
