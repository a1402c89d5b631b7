package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func write(t *testing.T, dir, name, content string, mode os.FileMode) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoFileMeansTheDefaults(t *testing.T) {
	if got, err := Read(filepath.Join(t.TempDir(), "none")); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestShippedFileShowsTheRealDefaults(t *testing.T) {
	shipped, err := os.ReadFile("../../packaging/lund.toml")
	if err != nil {
		t.Fatal(err)
	}
	uncommented := regexp.MustCompile(`(?m)^#([a-z"])`).ReplaceAllString(string(shipped), "$1")
	got, err := Read(write(t, t.TempDir(), "lund.toml", uncommented, 0o600))
	if err != nil || len(got.Replacements) != 1 {
		t.Fatalf("got %+v, %v", got, err)
	}
	got.Replacements = nil
	if !reflect.DeepEqual(got, Default()) {
		t.Errorf("got %+v, want %+v", got, Default())
	}
}

func TestSettings(t *testing.T) {
	got, err := Read(write(t, t.TempDir(), "lund.toml", "\ufeffretry_interval = 60\r\n"+`login_timeout = "1m30s"
		[defaults]
		min_paths = 2
		grace = 0.5
		ride_out = "forever"
		[portal_replacements]
		"192.0.2.1" = "Array:860"`, 0o600))
	want := volume.Settings{
		RetryInterval: time.Minute, LoginTimeout: 90 * time.Second, CheckInterval: 30 * time.Second,
		Defaults:     volume.Defaults{Wait: volume.Wait{MinPaths: 2, Grace: time.Second / 2, Timeout: 90 * time.Second}, RideOut: volume.Forever},
		Replacements: map[volume.Portal]volume.Portal{{Host: "192.0.2.1", Port: 3260}: {Host: "array", Port: 860}},
	}
	if err != nil || !reflect.DeepEqual(got, Settings{Settings: want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadSettingsNameTheirCause(t *testing.T) {
	for content, want := range map[string]string{
		"\nretry = 1":                                    `lund.toml:2: unknown key "retry"`,
		"[defaults]\ntimeout = 'soon'":                   `"soon" is not a duration`,
		"[defaults]\ntimeout = 0":                        "lund.toml:2: timeout: it must be more than 0",
		"[defaults]\nmin_paths = 0":                      "min_paths",
		"[defaults]\nmin_paths = true":                   "lund.toml:2",
		"check_interval = '1ms'":                         "check_interval must be at least 1s",
		"[portal_replacements]\na = 'b:0'":               "port",
		"[portal_replacements]\na = 'b'\n'a:3260' = 'c'": "two replacements",
		"= x":                          "lund.toml:1",
		strings.Repeat("#", maxFile+1): "1 MiB",
	} {
		if _, err := Read(write(t, t.TempDir(), "lund.toml", content, 0o600)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

const minimal = "target = 'iqn.2026-01.org.example:db'\nportals = ['192.0.2.1']\nlun = 3\n"

func TestDeclaredVolume(t *testing.T) {
	dir := t.TempDir()
	secret := write(t, dir, "secret", "from a file\n", 0o600)
	write(t, dir, "db.toml", minimal+fmt.Sprintf(`chap_user = "u"
		chap_secret_file = %q
		discovery_chap_user = "d"
		discovery_chap_secret = "inline"
		wwid = "naa.6001405000000001"
		extra_paths = [{portal = "192.0.2.2", lun = 0}]
		directory = "/srv/db/"
		fs = "XFS"
		exclusive = true
		options = "noatime, nouuid"
		labels = {app = "db"}`, secret), 0o600)
	write(t, dir, "db.toml.dpkg-old", "not TOML", 0o600)
	got, problems := Volumes(dir, volume.BuiltinDefaults())
	const target = "iqn.2026-01.org.example:db"
	want := volume.Declarations{Specs: []volume.Spec{{
		Name: "db", Target: target, LUN: 3, Portals: []volume.Portal{{Host: "192.0.2.1", Port: 3260}},
		ExtraPaths: []volume.ExtraPath{{Portal: volume.Portal{Host: "192.0.2.2", Port: 3260}, Target: target}},
		CHAP:       volume.CHAP{User: "u", Secret: "from a file"}, DiscoveryCHAP: volume.CHAP{User: "d", Secret: "inline"},
		WWID: "36001405000000001", RideOut: volume.BuiltinDefaults().RideOut, Exclusive: true, Persistent: true, Labels: map[string]string{"app": "db"},
		Mount: &volume.Mount{Directory: "/srv/db", FS: volume.XFS, Options: []string{"noatime", "nouuid"}},
	}}}
	if len(problems) > 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, problems)
	}
}

func TestBadVolumeFileStopsNoOtherAndShowsNoSecret(t *testing.T) {
	for content, want := range map[string]string{
		"target = 'a'\nportals = ['b']":                      "lun is missing",
		minimal + "exclusive = true\ntakeover = 'if-dead'":   "takeover is never stored",
		minimal + "takeover = false":                         "takeover is never stored",
		minimal + "format = true":                            "need a directory",
		minimal + "directory = '/etc'":                       "would hide",
		minimal + "name = 'a'":                               "already declared",
		minimal + "chap_user = 'u'\nchap_secret = 'hidden'":  "chmod 600",
		minimal + "chap_user = 'u'\nchap_secret = hidden":    "b.toml:5",
		minimal + "chap_secret_in_file = '/none/such'":       "no such file",
		minimal + "extra_paths = [{portal = '192.0.2.300'}]": "extra_paths",
	} {
		dir := t.TempDir()
		write(t, dir, "a.toml", minimal, 0o600)
		if err := os.Chmod(write(t, dir, "b.toml", content, 0o600), 0o644); err != nil { //nolint:gosec // the mode under test
			t.Fatal(err)
		}
		got, problems := Volumes(dir, volume.BuiltinDefaults())
		if text := fmt.Sprint(problems); len(got.Specs) != 1 || !got.Partial || !strings.Contains(text, want) || strings.Contains(text, "hidden") {
			t.Errorf("want a problem with %q, got %+v, %v", want, got, problems)
		}
	}
}
