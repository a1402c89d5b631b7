package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestAnExportedVolumeIsDeclaredAgainAsItWas(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)
		if err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	portals, _ := volume.ParsePortals([]string{"192.0.2.1", "[2001:db8::1]:3261"})
	want := volume.Spec{
		Name: `it's "db"`, Target: "iqn.db", Portals: portals, LUN: 3, WWID: "36001405abcdef0123", Exclusive: true, Persistent: true,
		ExtraPaths: []volume.ExtraPath{{Portal: portals[0], Target: "iqn.other", LUN: 4}},
		Interfaces: []string{"eth1"}, InitiatorName: "iqn.me", Discover: true, RideOut: volume.Forever,
		Labels: map[string]string{"a.b": "line\nbreak"}, CHAP: volume.CHAP{User: "db", Secret: "hidden"},
		Layers: volume.Layers{ActivateLVM: true, Encryption: volume.Encryption{On: true}},
		Mount:  &volume.Mount{Directory: "/srv/db", FS: "xfs", Options: []string{"noatime"}},
	}
	rec := records.Record{Spec: want, LUN: records.LUN{WWID: want.WWID}, Mounts: []records.Mount{
		{Mount: volume.Mount{Directory: "/srv/backup", ReadOnly: true}}, {Mount: *want.Mount},
	}}

	text, err := Export(rec)

	if err != nil || strings.Contains(text, "hidden") || !strings.Contains(text, `# The mount on "/srv/backup" is left out.`) {
		t.Fatalf("%v in:\n%s", err, text)
	}
	fileName := volume.FileName(want.Name)
	write(fileName+".chap_secret", "hidden")
	want.Layers.Encryption.Passphrase = volume.Passphrase{Text: "words", File: write(fileName+".passphrase", "words\n")}
	got, err := readVolume(write("db.toml", strings.ReplaceAll(text, Dir, dir)), volume.BuiltinDefaults())
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v in:\n%s\ngot  %+v\nwant %+v", err, text, got, want)
	}
}
