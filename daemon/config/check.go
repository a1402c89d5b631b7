package config

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

var volumeKey = regexp.MustCompile(`(?mi)^\s*["']?(target|portals|lun)["']?\s*=`)

// Check says on out what lund would make of a directory like [Dir], or of one file. A file is
// told by its content, since a deployment tool checks it under another name.
// stored are the host's records, for a path that is in force there.
func Check(path string, stored []records.Record, out io.Writer) (problems []error) {
	info, err := os.Stat(path)
	switch {
	case os.IsNotExist(err) && path == Dir: // it is all optional
	case err != nil:
		return []error{err}
	case !info.IsDir():
		return checkFile(path, out)
	case filepath.Base(path) == volumesDir:
		return checkVolumes(path, volume.BuiltinDefaults(), stored, out)
	}
	settings, err := Read(SettingsFile(path))
	if err != nil {
		problems = append(problems, err)
	} else {
		fmt.Fprintln(out, describeSettings(settings))
	}
	return append(problems, checkVolumes(VolumesDir(path), settings.Defaults, stored, out)...)
}

func checkVolumes(dir string, defaults volume.Defaults, stored []records.Record, out io.Writer) []error {
	declared, problems := Volumes(dir, defaults)
	for _, spec := range declared.Specs {
		fmt.Fprintln(out, describeVolume(spec))
	}
	entries, _ := os.ReadDir(dir) // Volumes has reported a failure
	for _, entry := range entries {
		if !declares(entry.Name()) && entry.Name()[0] != '.' {
			fmt.Fprintf(out, "ignored %s: its name does not end in .toml\n", volume.Quote(entry.Name()))
		}
	}
	return append(problems, Refusals(declared, stored)...)
}

func checkFile(path string, out io.Writer) []error {
	data, _, err := read(path)
	if err != nil {
		return []error{err}
	}
	var text string
	if volumeKey.Match(data) || filepath.Base(filepath.Dir(path)) == volumesDir {
		var spec volume.Spec
		spec, err = readVolume(path, volume.BuiltinDefaults())
		text = describeVolume(spec)
	} else {
		var settings Settings
		settings, err = Read(path)
		text = describeSettings(settings)
	}
	if err != nil {
		return []error{err}
	}
	fmt.Fprintln(out, text)
	return nil
}

func describeSettings(s Settings) string {
	wait := s.Defaults.Wait
	text := fmt.Sprintf("settings: retry_interval=%s login_timeout=%s check_interval=%s metrics_address=%s min_paths=%d grace=%s timeout=%s ride_out=%s",
		s.RetryInterval, s.LoginTimeout, s.CheckInterval, cmp.Or(s.MetricsAddress, "none"), wait.MinPaths, wait.Grace, wait.Timeout, s.Defaults.RideOut)
	var replaced []string
	for from, to := range s.Replacements {
		replaced = append(replaced, fmt.Sprintf(" %s->%s", from, to))
	}
	slices.Sort(replaced)
	return text + strings.Join(replaced, "")
}

func describeVolume(s volume.Spec) string {
	words := []string{fmt.Sprintf("volume %s: target=%s lun=%d portals=%v ride_out=%s", volume.Quote(s.Name), s.Target, s.LUN, s.Portals, s.RideOut)}
	add := func(given bool, format string, args ...any) {
		if given {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(len(s.ExtraPaths) > 0, "extra_paths=%v", s.ExtraPaths)
	add(len(s.Interfaces) > 0, "interfaces=%v", s.Interfaces)
	add(s.InitiatorName != "", "initiator_name=%s", s.InitiatorName)
	add(s.WWID != "", "wwid=%s", s.WWID)
	add(s.Discover, "discover")
	add(s.ReadOnly, "read_only")
	add(s.Exclusive, "exclusive")
	add(s.Layers.Encryption.On, "passphrase_file=%q", s.Layers.Encryption.Passphrase.File)
	add(s.Layers.Encryption.Format && s.Mount == nil, "format")
	add(s.Layers.ActivateLVM, "activate_lvm")
	add(s.CHAP.User != "", "chap_user=%q", s.CHAP.User)
	add(s.CHAP.UserIn != "", "chap_user_in=%q", s.CHAP.UserIn)
	add(s.DiscoveryCHAP.User != "", "discovery_chap_user=%q", s.DiscoveryCHAP.User)
	add(s.DiscoveryCHAP.UserIn != "", "discovery_chap_user_in=%q", s.DiscoveryCHAP.UserIn)
	if m := s.Mount; m != nil {
		add(true, "directory=%q", m.Directory)
		add(m.FS != "", "fs=%q", m.FS)
		add(len(m.Options) > 0, "options=%q", m.Options)
		add(m.Format, "format")
		add(m.Block, "block")
		add(m.NonEmpty, "nonempty")
	}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		add(true, "labels.%s=%q", key, s.Labels[key])
	}
	return strings.Join(words, " ")
}
