package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

func check(t *testing.T, name, content string) (meaning, problems string) {
	t.Helper()
	var out strings.Builder
	errs := Check(write(t, t.TempDir(), name, content, 0o600), nil, &out)
	return out.String(), fmt.Sprint(errs)
}

func TestAVolumeAsPeopleTypeIt(t *testing.T) {
	const tidy = `target = "iqn.db"
portals = ["192.0.2.1"]
lun = 10
interfaces = ["eth1"]
exclusive = true
ride_out = "90s"
directory = "/srv/db"
fs = "xfs"
options = "noatime,nouuid"
labels = {tier = "1"}
`
	const want = `volume "db": target=iqn.db lun=10 portals=[192.0.2.1:3260] ride_out=90s interfaces=[eth1] exclusive ` +
		`directory="/srv/db" fs="xfs" options=["noatime" "nouuid"] labels.tier="1"` + "\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tidy)
	texts := []string{tidy, "\ufeff" + strings.ReplaceAll(tidy, "\n", "\r\n"), utf16}
	for from, forms := range map[string][]string{
		`"iqn.db"`:         {`" iqn.db "`},
		`["192.0.2.1"]`:    {`"192.0.2.1"`, `" 192.0.2.1:3260,1 "`},
		`10`:               {`"10"`, `"010"`, `" 10 "`, `0xa`},
		`["eth1"]`:         {`"eth1"`},
		`true`:             {`"True"`, `"yes"`, `1`},
		`"90s"`:            {`90`, `"90"`, `90.0`, `"90 S"`, `"1min 30sec"`, `"1.5 minutes"`},
		`"xfs"`:            {`"XFS"`},
		`"noatime,nouuid"`: {`["noatime", "nouuid"]`},
		`"1"`:              {`1`},
		`portals`:          {`Portals`},
		`target`:           {`Target`},
	} {
		for _, form := range forms {
			texts = append(texts, strings.Replace(tidy, from, form, 1))
		}
	}
	for _, text := range texts {
		if got, problems := check(t, "db.toml", text); got != want {
			t.Errorf("%s\ngives %s%s", text, got, problems)
		}
	}
}

func TestMistakesNameTheirLineAndTheirCure(t *testing.T) {
	for text, want := range map[string]string{
		minimal + "portal = 'a'":                                     `:4: unknown key "portal"; the nearest is "portals"]`,
		minimal + "readonly = true":                                  `:4: unknown key "readonly"; the nearest is "read_only"]`,
		minimal + "chap_username = 'a'":                              `the nearest is "chap_user"]`,
		minimal + "mount_options = 'a'":                              `the nearest is "options"]`,
		minimal + "[[extra_paths]]\nportl = 'a'":                     `:5: unknown key "extra_paths.portl"; the nearest is "portal"]`,
		"min_paths = 2":                                              `:1: "min_paths" belongs in [defaults]]`,
		"[defaults]\nretry-interval = 2":                             `the nearest is "retry_interval", above the first [table]]`,
		"[default]\ngrace = 2":                                       `:1: unknown key "default"; the nearest is "defaults"]`,
		"\nretry_interval = 30s":                                     `:2: text needs straight quotes`,
		minimal + "fs = “xfs”":                                       `:4: text needs straight quotes`,
		minimal + "fs\u00a0= 'xfs'":                                  `:4: column 3 has the invisible character U+00A0`,
		minimal + "fs =\u00a0'xfs'":                                  `:4: column 5 has the invisible character U+00A0`,
		minimal + "read_only = true\u00a0":                           `the invisible character U+00A0`,
		minimal + "Portals = ['b']":                                  `"portals" is given twice`,
		minimal + "interfaces = {}":                                  `:4: "interfaces" takes text, or an array`,
		minimal + "extra_paths = [{portal = 'a', lun = -1}]":         `extra_paths: path 1: "-1" is not`,
		minimal + "LUN = 4":                                          `:4: "lun" is given twice`,
		minimal + "ride_out = {}":                                    `:4: "ride_out" takes a single value`,
		"[defaults.grace]":                                           `:1: "grace" takes a single value`,
		minimal + "[[fs]]":                                           `:4: "fs" takes a single value`,
		minimal + `chap_secret = "ab\qcd"`:                           `:4: this line is not valid TOML, or repeats a key; a secret with a backslash goes in 'single quotes']`,
		minimal + "[labels]\n\"a\\u001b\" = 'a'\n\"a\\u001b\" = 'b'": `:6: key a is already defined`,
		minimal + "mountpoint = '/srv'":                              `:4: unknown key "mountpoint"; the nearest is`,
		minimal + "Username = 'a'":                                   `:4: unknown key "Username"; the nearest is`,
		minimal + "persistent = true":                                `:4: "persistent" is not needed`,
		minimal + "read_only = True":                                 `:4: write true and false in lower case`,
		minimal + "; note":                                           `:4: a comment begins with #`,
		"[portal_replacements]\n192.0.2.1 = 'a'":                     `:2: an address needs quotes`,
		"[portal_replacements]\nmetrics_address = '127.0.0.1:9632'":  `"metrics_address" belongs above the first [table]`,
		"[portal_replacements]\nmetrics_address = 9632":              `"metrics_address" belongs above the first [table]`,
		minimal + "directory = ['/srv']":                             `:4: "directory" takes a single value`,
		minimal + "exclusive = 'ja'":                                 `:4: "ja" is neither true nor false`,
		minimal + "exclusive = 2":                                    `:4: "2" is neither true nor false`,
		minimal + "lun = 4":                                          `:4: key lun is already defined`,
		minimal + "ride_out = '1 2'":                                 `:4: "1 2" is not a duration`,
		"target = 'a'\nlun = '-1'":                                   `:2: "-1" is not a whole number`,
		"target = 'a'\nlun = 1.5":                                    `:2: "1.5" is not a whole number`,
		"target = 'a'\nlun = 1\nportals = 7":                         `portal "7"`,
		"metrics_address = 'array:9632'":                             `:1: "array:9632" is not an IP address and a port`,
		"\nretry_interval = -1":                                      `:2: a duration must be between`,
		"metrics_address = ':80'":                                    `a port from 1024`,
	} {
		if meaning, got := check(t, "db.toml", text); meaning != "" || !strings.Contains(got, want) || !strings.Contains(got, "db.toml") {
			t.Errorf("%s\ngives %s%s, want %s", text, meaning, got, want)
		}
	}
}

func TestMetricsAreOnLoopbackUnlessMoreIsAsked(t *testing.T) {
	for typed, want := range map[string]string{
		`""`: "none", `9632`: "127.0.0.1:9632", `"Localhost:9632"`: "127.0.0.1:9632", `":9632"`: ":9632", `"[::1]:9632"`: "[::1]:9632",
	} {
		if got, problems := check(t, "tmp123", "metrics_address = "+typed); !strings.Contains(got, " metrics_address="+want+" ") {
			t.Errorf("%s gives %s%s", typed, got, problems)
		}
	}
}

func TestCheckOfADirectoryReportsEveryFileAndNoSecret(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(VolumesDir(dir), 0o700); err != nil {
		t.Fatal(err)
	}
	write(t, dir, "lund.toml", "oops = 1", 0o600)
	write(t, VolumesDir(dir), "a.toml", "oops = 1", 0o600)
	write(t, VolumesDir(dir), "b.TOML", minimal+"chap_user = 'u'\nchap_secret = 'hidden'", 0o600)
	write(t, VolumesDir(dir), "c.toml", minimal, 0o600)
	write(t, VolumesDir(dir), "d.conf", minimal, 0o600)
	var out strings.Builder
	if problems := Check(dir, nil, &out); len(problems) != 3 || !strings.Contains(problems[2].Error(), `already volume "b"`) ||
		!strings.Contains(out.String(), `ignored "d.conf"`) || !strings.HasPrefix(out.String(), `volume "b"`) || strings.Contains(out.String(), "hidden") {
		t.Errorf("got %s%v", &out, problems)
	}
	if problems := Check(dir+"/none", nil, &out); len(problems) != 1 {
		t.Errorf("a path that does not exist gives %v", problems)
	}
}

func TestTheManPageHasEveryKey(t *testing.T) {
	page, err := os.ReadFile("../../packaging/man/lund.toml.5")
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range append(newSettingsFile().keys, volumeSchema(option.NewRequest(volume.Defaults{})).keys...) {
		name := strings.TrimSuffix(strings.TrimPrefix(k.name, "discovery_"), "_file") // the page gives the rule for these
		if !regexp.MustCompile(`(?m)^\.B.*\b` + name + `(_file)?\b`).Match(page) {
			t.Errorf("it lacks %s", k.name)
		}
	}
}

func FuzzFilesAreReadOrRefusedByName(f *testing.F) {
	for _, seed := range []string{minimal + "extra_paths = [{portal = 'a', lun = '1'}]", "[defaults]\ngrace = 30s", "''=1", "\xff\xfea\x00", "a = [\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "_file") {
			return // it would read this machine's
		}
		if meaning, problems := check(t, "db.toml", text); (meaning == "") != strings.Contains(problems, "db.toml") {
			t.Errorf("got %s%s", meaning, problems)
		}
	})
}
