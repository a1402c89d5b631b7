// Package config reads the administrator's files: lund.toml and the volumes in volumes.d.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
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

// settingsFile is lund.toml while it is being read.
type settingsFile struct {
	*schema
	settings     Settings
	defaults     *option.Request
	replacements map[string]text
}

func newSettingsFile() *settingsFile {
	f := &settingsFile{schema: newSchema(), settings: Default(), defaults: option.NewRequest(volume.BuiltinDefaults())}
	f.addInterval("retry_interval", &f.settings.RetryInterval)
	f.addInterval("login_timeout", &f.settings.LoginTimeout)
	f.addInterval("check_interval", &f.settings.CheckInterval)
	f.addScalar("", "metrics_address", func(text string) (err error) {
		f.settings.MetricsAddress, err = parseListenAddress(text)
		return err
	})
	f.addOptions("defaults", option.Defaults, f.defaults)
	f.add(key{"", "defaults", "a table"}, f.structOf("defaults"))
	f.add(key{"", replacementsTable, "a table of portals"}, reflect.ValueOf(&f.replacements))
	return f
}

func (f *settingsFile) addInterval(name string, interval *time.Duration) {
	f.addScalar("", name, func(text string) (err error) {
		*interval, err = volume.ParseDuration(text)
		if err == nil && *interval < time.Second {
			return fmt.Errorf("%s must be at least 1s", name)
		}
		return err
	})
}

// Read reads lund.toml, which need not exist. With an error it returns the defaults.
func Read(path string) (Settings, error) {
	f := newSettingsFile()
	_, err := f.decode(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Default(), nil
	}
	if err != nil {
		return Default(), err
	}
	f.settings.Defaults = volume.Defaults{Wait: f.defaults.Wait, RideOut: f.defaults.Spec.RideOut}
	f.settings.Replacements, err = f.parseReplacements()
	if err != nil {
		return Default(), fmt.Errorf("%s: %s: %w", path, replacementsTable, err)
	}
	return f.settings, nil
}

func (f *settingsFile) parseReplacements() (map[volume.Portal]volume.Portal, error) {
	portals := map[volume.Portal]volume.Portal{}
	for fromText, toText := range f.replacements {
		// A setting that was added at the end of the file would pass for a host name.
		if slices.ContainsFunc(f.keys, func(k key) bool { return strings.EqualFold(k.name, fromText) }) {
			return nil, errors.New(f.explainUnknown([]string{replacementsTable, fromText}))
		}
		from, fromErr := volume.ParsePortal(fromText)
		to, toErr := volume.ParsePortal(string(toText))
		err := cmp.Or(fromErr, toErr)
		if err != nil {
			return nil, err
		}
		other, replaced := portals[from]
		if replaced && other != to {
			return nil, fmt.Errorf("%s is given two replacements", from)
		}
		portals[from] = to
	}
	return portals, nil
}
