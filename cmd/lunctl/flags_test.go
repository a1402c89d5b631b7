package main

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

func TestOnlyGivenFlagsReachLund(t *testing.T) {
	f := start(t, degraded())
	f.stdin = "from-stdin\n"
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte("from-a-file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	portals := []volume.Portal{first, second}
	for command, want := range map[string][]any{
		attachDB + " --lun 3": {volume.Spec{
			Name: "db", Target: target, Portals: portals, LUN: 3, RideOut: defaults.RideOut, Given: volume.Given{Portals: true},
		}, defaults.Wait},
		attachDB + " --discover=false --persistent=false --auto-detach=false": {volume.Spec{
			Name: "db", Target: target, Portals: portals, LUN: 3, RideOut: defaults.RideOut,
			Given: volume.Given{Portals: true, Discover: true, Persistent: true, AutoDetach: true},
		}, defaults.Wait},
		strings.TrimSuffix(attachDB, " --lun 3") + ` --lun 010 --min-paths 1 --grace 0 --timeout 90 --read-only --wwid 36001405abcdef0123 --discover
			--interface eth1 --interface eth2,eth3 --initiator-name iqn.me --ride-out forever --persistent
			--extra-path portal=192.0.2.17,1,target=iqn.b --extra-path lun=0,portal=192.0.2.33 --label a=b,c=d --label e=
			--chap-user u --chap-secret-file - --chap-user-in v --chap-secret-in-file FILE
			--discovery-chap-user w --discovery-chap-secret-file FILE --discovery-chap-user-in x --discovery-chap-secret-in-file FILE`: {
			volume.Spec{
				Name: "db", Target: target, Portals: portals, LUN: 10, ReadOnly: true, WWID: "36001405abcdef0123", Discover: true,
				Interfaces: []string{"eth1", "eth2", "eth3"}, InitiatorName: "iqn.me", RideOut: volume.Forever, Persistent: true,
				ExtraPaths:    []volume.ExtraPath{{Portal: first, Target: "iqn.b", LUN: 10}, {Portal: second, Target: target}},
				Labels:        map[string]string{"a": "b,c=d", "e": ""},
				CHAP:          volume.CHAP{User: "u", Secret: "from-stdin", UserIn: "v", SecretIn: "from-a-file"},
				DiscoveryCHAP: volume.CHAP{User: "w", Secret: "from-a-file", UserIn: "x", SecretIn: "from-a-file"},
				Given: volume.Given{
					Portals: true, ExtraPaths: true, Discover: true, CHAP: true, DiscoveryCHAP: true,
					RideOut: true, Persistent: true, Labels: true, Interfaces: true, InitiatorName: true,
				},
			},
			volume.Wait{MinPaths: 1, Timeout: 90 * time.Second},
		},
		"update db --discover=false":      {"db", volume.Change{Discover: new(false), Timeout: time.Hour}},
		"update db --portal 192.0.2.33,1": {"db", volume.Change{Portals: &[]volume.Portal{second}, Timeout: time.Hour}},
		"update db --persistent=false --label= --extra-path= --chap-user= --ride-out 0": {"db", volume.Change{
			Persistent: new(false), Labels: &map[string]string{}, ExtraPaths: new([]volume.ExtraPath),
			CHAP: &volume.CHAP{}, RideOut: new(volume.RideOut), Timeout: time.Hour,
		}},
		"detach db":                      {"db", volume.Detach{Timeout: time.Hour}},
		"detach db --force --timeout 1s": {"db", volume.Detach{Force: true, Timeout: time.Second}},
		"resize db --timeout 1m":         {"db", time.Minute},
		"repair":                         {""},
		"repair db":                      {"db"},
		"discover 192.0.2.17 --chap-user u --chap-secret-file FILE --interface eth1": {volume.Discovery{
			Portal: first, Interface: "eth1", CHAP: volume.CHAP{User: "u", Secret: "from-a-file"}, Timeout: time.Hour,
		}},
	} {
		got := f.run(strings.ReplaceAll(command, "FILE", file))
		if asked := f.take(); got.status != 0 || !reflect.DeepEqual(asked, want) {
			t.Errorf("lunctl %s: %+v\ngot  %+v\nwant %+v", command, got, asked, want)
		}
	}
}

func TestWrongUsageExitsWith2AndAsksNothing(t *testing.T) {
	f := start(t, degraded())
	f.stdin = "hunter2"
	for command, words := range map[string]string{
		"explode":                         "unknown command",
		"resize":                          "a volume's name",
		"adopt db":                        "two arguments",
		"leaks session:3":                 "go together",
		"leaks --remove":                  "go together",
		"attach db --target t --portal p": `"lun" not set`,
		attachDB + " --lun 4":             "takes one value",
		attachDB + " --target iqn.b":      "takes one value",
		attachDB + " --directory /a --directory /b":                "takes one value",
		attachDB + " --label a=b --label a=c":                      "already",
		"attach db --lun -1":                                       "decimal",
		attachDB + " --wwid=":                                      "empty",
		attachDB + " --grace soon":                                 "not a duration",
		attachDB + " --label pod":                                  "KEY=VALUE",
		attachDB + " --extra-path lun=1":                           "no portal",
		attachDB + " --extra-path iqn=x":                           "iqn=x",
		attachDB + " --chap-secret=hunter2":                        "unknown flag",
		attachDB + " --takeover always":                            "not never, if-dead or force",
		"fence --target t --portal p":                              `"lun" not set`,
		"fence db" + lun3:                                          "unknown command",
		"fence --expected-holder=" + lun3:                          "empty",
		"fence --lun 4 --wwid 3600" + lun3:                         "name one disk",
		"fence --lun 4 --extra-path portal=p,lun=1" + lun3:         "name one disk",
		"release --lun 4" + lun3:                                   "one --lun at a time",
		"qualify --lun 4" + lun3:                                   "one --lun at a time",
		"mount db":                                                 "two arguments",
		attachDB + " --directory=":                                 "empty",
		"update db --timeout 1":                                    "what to change",
		"discover p --chap-user a --discovery-chap-user b":         "only one set",
		attachDB + " --chap-secret-file - --chap-secret-in-file -": "only one secret",
	} {
		got := f.run(command)
		if got.status != 2 || got.stdout != "" || !strings.Contains(got.stderr, words) || strings.Contains(got.stderr, "hunter2") || f.take() != nil {
			t.Errorf("lunctl %s: got %+v, want %q", command, got, words)
		}
	}
}

// A row of the table whose value the Go client is not given would be accepted and then ignored.
func TestEveryFlagChangesWhatLundIsAsked(t *testing.T) {
	f := start(t, degraded())
	f.stdin = "from-stdin"
	passphraseFile := filepath.Join(t.TempDir(), "passphrase")
	err := os.WriteFile(passphraseFile, []byte("words"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	samples := map[string]string{
		"": "true", "N": "5", "DURATION": "77s", "WHEN": "if-dead", "KEY=VALUE": "a=b", "DIR": "/srv/db", "TYPE": "xfs",
		"ADDRESS": "192.0.2.99", "PATH": "portal=192.0.2.99", "FILE": "-",
	}
	for command, calls := range map[string]option.Call{
		attachDB + " --directory /srv/db": option.Attach,
		"update db --persistent=false":    option.Update,
		"detach db":                       option.Detach,
		"resize db":                       option.Resize,
		"mount db /srv/db":                option.Mount,
		"unmount /srv/db":                 option.Unmount,
		"discover 192.0.2.17":             option.Discover,
		"adopt db sdb":                    option.Adopt,
		"leaks":                           option.Leaks,
		"fence" + lun3:                    option.Fence | option.Connection,
		"release" + lun3:                  option.Release,
		"qualify" + lun3:                  option.Qualify,
	} {
		f.run(command)
		without := f.take()
		for _, o := range option.For(calls) {
			if o.FlagName() == "" || o.Name == "directory" {
				continue
			}
			line := command + " --" + o.FlagName() + "=" + cmp.Or(samples[o.Flag.Argument], "word")
			if o.Name == "old_passphrase_file" {
				line += " --passphrase-file=" + passphraseFile
				f.run(command + " --passphrase-file=" + passphraseFile)
				without := f.take()
				f.run(line)
				if reflect.DeepEqual(f.take(), without) {
					t.Errorf("lunctl %s drops the old passphrase", line)
				}
			}
			got := f.run(line)
			with := f.take()
			if with == nil || reflect.DeepEqual(with, without) {
				t.Errorf("lunctl %s: %+v, and lund was asked %+v", line, got, with)
			}
		}
	}
}

func TestAValueThatLundWouldRefuseIsAFailure(t *testing.T) {
	f := start(t)
	f.expect(attachDB+" --min-paths 0", result{status: 1, stderr: "lunctl: InvalidArgs: --min-paths: it must be from 1 to 32\n"})
}

func TestErrorsNameFlags(t *testing.T) {
	f := start(t)
	f.do(func() error { return volume.Errorf(volume.TooFewPaths, `cannot attach "min_paths": min_paths is 3`) })
	f.expect(attachDB, result{status: 1, stderr: `lunctl: TooFewPaths: cannot attach "min_paths": --min-paths is 3` + "\n"})
}

func TestASecretGivenAsItsFileIsNotEchoed(t *testing.T) {
	start(t).expect(attachDB+" --chap-secret-file hunter2", result{status: 1,
		stderr: "lunctl: InvalidArgs: cannot read the secret for --chap-secret-file: no such file or directory\n"})
}

func TestHelpFits80Columns(t *testing.T) {
	f := start(t)
	for command := range strings.SplitSeq(" attach detach update resize repair mount unmount fence release qualify discover list status watch wait doctor leaks adopt", " ") {
		got := f.run(command + " --help")
		if got.status != 0 || !strings.Contains(got.stdout, "Examples:") {
			t.Errorf("lunctl %s --help: %+v", command, got)
		}
		for line := range strings.SplitSeq(got.stdout, "\n") {
			if len(line) > standardWidth {
				t.Errorf("lunctl %s --help: %s", command, line)
			}
		}
	}
}
