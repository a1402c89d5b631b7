package records

import (
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// whole has a value in every field.
func whole() Record {
	record := wholeInFormat1()
	record.Format = Format
	record.Filesystem.Mark = "a mark"
	record.Filesystem.MarkPending = true
	record.UnmountedFrom = "/srv/old"
	record.Release = true
	record.LUN.ExtraSessions, record.Presence.Paths[0].ExtraSession = 1, 1
	record.SecondInitiator = "iqn.2026-01.org.example:second"
	record.Presence.Paths[0].Initiator = record.SecondInitiator
	record.LUN.OwnKeys = []fencing.Key{0x6c40000800000002, record.Presence.Key}
	record.Presence.ReplacedHolder = true
	record.Presence.ReadersMark = "an earlier mark"
	record.Mounts[0].WasDormant = true
	record.Spec.Layers = volume.Layers{
		Encryption: volume.Encryption{On: true, Format: true, Passphrase: volume.Passphrase{File: "/etc/lund/new"}}, ActivateLVM: true,
	}
	record.LUKS = LUKS{UUID: "a header", Version: 2, DataOffset: 16 << 20, Formatting: true, Rotation: Rotation{Removing, 1, "/etc/lund/old"}}
	record.Presence.FoundLogicalVolumes, record.Presence.LVMActivatedOn = true, "dm-0/7"
	return record
}

func wholeInFormat1() Record {
	portal, named := volume.Portal{Host: "2001:db8::1", Port: 3260}, volume.Portal{Host: "array.example.org", Port: 860}
	return Record{
		Format: 1, Declared: true, Phase: Detaching, Boot: "a boot id", Force: true, Established: true, Probe: true,
		Wait: volume.Wait{MinPaths: 2, Grace: time.Second, Timeout: time.Minute},
		LUN: LUN{
			WWID: "36001405abcdef0123456789abcdef012", Size: 1 << 40, Mapped: true,
			Discovered: []volume.Portal{portal}, Fenced: "lund host 0002",
		},
		Spec: volume.Spec{
			Name: "db", Target: "iqn.2026-01.org.example:db", Portals: []volume.Portal{portal, named}, LUN: 7,
			ExtraPaths: []volume.ExtraPath{{Portal: portal, Target: "iqn.2026-01.org.example:db-b", LUN: 8}},
			Interfaces: []string{"eth1"}, InitiatorName: "iqn.2026-01.org.example:host", Discover: true,
			CHAP:          volume.CHAP{User: "a", Secret: "hidden-b", UserIn: "c", SecretIn: "hidden-d"},
			DiscoveryCHAP: volume.CHAP{User: "e", Secret: "hidden-f", UserIn: "g", SecretIn: "hidden-h"},
			WWID:          "36001405abcdef0123456789abcdef012", ReadOnly: true, RideOut: volume.Forever, Persistent: true,
			Labels: map[string]string{"pod": "db-0"}, AutoDetach: true, Exclusive: true,
		},
		Declaration: "a hash", Previous: &Previous{
			Spec: volume.Spec{Name: "db", Target: "iqn.2026-01.org.example:db", Portals: []volume.Portal{named}}, Discovered: []volume.Portal{named},
		},
		Filesystem: Filesystem{Type: volume.XFS, UUID: "a uuid", Formatting: true, Grow: true}, AutoDetachPending: true,
		Mounts: []Mount{{Declared: true, Fresh: true, Leaving: true, Lazy: true, Dormant: true, Mount: volume.Mount{
			Directory: "/srv/db", FS: volume.XFS, Format: true, ReadOnly: true, Options: []string{"nouuid"}, Block: true, NonEmpty: true, Once: true,
		}}},
		Presence: Presence{IdentityConfirmed: true, FoundMap: true, FoundReadOnly: true, ReadOnlyForMounts: true, Key: 0x6c40000800000001, Paths: []Path{{
			Portal: named, Address: netip.MustParseAddrPort("192.0.2.1:860"), Target: "iqn.2026-01.org.example:db", LUN: 7,
			Interface: "eth1", Iface: "lund-0123456789ab", Found: true, Adopted: 4, Incoming: true, RegisteredOn: 3, Registering: true,
		}}},
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s := must(Open(dir, t.TempDir()))(t)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func load(t *testing.T, s *Store) ([]Record, []Unreadable) {
	t.Helper()
	loaded, unreadable, err := s.Load()
	ok(t, err)
	return loaded, unreadable
}

// testdata holds a record as each released format wrote it. Those files never change.
func TestFormat1OpensWhole(t *testing.T) {
	s := open(t, t.TempDir())
	ok(t, os.WriteFile(s.volumes+"/db.json", must(os.ReadFile("testdata/format1.json"))(t), 0o600))
	want := wholeInFormat1()
	want.Format = Format
	want.LUN.OwnKeys = []fencing.Key{want.Presence.Key}
	want.Presence.ReplacedHolder = true
	loaded, unreadable := load(t, s)
	if !reflect.DeepEqual(loaded, []Record{want}) {
		t.Errorf("got %+v, %+v", loaded, unreadable)
	}
}

func TestFormat2OpensWhole(t *testing.T) {
	s := open(t, t.TempDir())
	ok(t, os.WriteFile(s.volumes+"/db.json", must(os.ReadFile("testdata/format2.json"))(t), 0o600))
	loaded, unreadable := load(t, s)
	if !reflect.DeepEqual(loaded, []Record{whole()}) {
		t.Errorf("got %+v, %+v", loaded, unreadable)
	}
}

func TestWhatIsWrittenChangesOnlyWithTheFormat(t *testing.T) {
	s := open(t, t.TempDir())
	ok(t, s.Save(whole()))
	if got := must(os.ReadFile(s.volumes + "/db.json"))(t); string(got) != string(must(os.ReadFile("testdata/format2.json"))(t)) {
		t.Errorf("format %d is now\n%s", Format, got)
	}
}

func TestAnyNameStaysInsideAndPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "lund")
	ok(t, os.Mkdir(dir, 0o755)) //nolint:gosec // Open must tighten it
	s := open(t, dir)
	names := []string{"../../x", "a.json", "a.partial", strings.Repeat("é", 126)}
	for _, name := range names {
		record := whole()
		record.Spec.Name = name
		ok(t, s.Save(record))
	}
	ok(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info())(t).Mode().Perm(); mode&0o077 != 0 {
			t.Errorf("%s has mode %o", path, mode)
		}
		return err
	}))
	if loaded, unreadable := load(t, s); len(loaded) != len(names) || len(unreadable) != 0 {
		t.Fatalf("got %d records and %+v", len(loaded), unreadable)
	}
	for _, name := range append(names, "never saved") {
		ok(t, s.Delete(name))
	}
	if left := must(os.ReadDir(s.volumes))(t); len(left) != 0 {
		t.Errorf("left: %v", left)
	}
}

func TestDamagedRecordIsSetAsideAndReportedUntilForgotten(t *testing.T) {
	good := string(must(os.ReadFile("testdata/format1.json"))(t))
	for name, content := range map[string]string{
		"empty":         "",
		"cut short":     good[:len(good)/2],
		"no format":     "{}",
		"a later field": strings.Replace(good, `"phase"`, `"lun": {"size": 1}, "phase"`, 1),
		"lost key":      strings.Replace(good, `"established"`, `"hidden-b"`, 1),
		"bad phase":     strings.Replace(good, `"detaching"`, `"detachin"`, 1),
		"bad target":    strings.ReplaceAll(good, `example:db"`, `example/db"`),
		"another name":  strings.Replace(good, `"db"`, `"dc"`, 1),
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			other := whole()
			other.Spec.Name = "other"
			ok(t, s.Save(other))
			ok(t, os.WriteFile(s.volumes+"/db.json", []byte(content), 0o600))
			for range 2 {
				loaded, unreadable := load(t, s)
				if len(loaded) != 1 || len(unreadable) != 1 || unreadable[0].File != "db" || unreadable[0].Newer {
					t.Fatalf("got %d records and %+v", len(loaded), unreadable)
				}
				u := unreadable[0]
				if filepath.Dir(u.Path) != s.damaged || string(must(os.ReadFile(u.Path))(t)) != content || u.Err != nil && strings.Contains(u.Err.Error(), "hidden") {
					t.Fatalf("got %+v", u)
				}
			}
			ok(t, s.Forget("db"))
			if _, unreadable := load(t, s); len(unreadable) != 0 {
				t.Errorf("still reported: %+v", unreadable)
			}
		})
	}
}

func TestNewerRecordIsLeftAlone(t *testing.T) {
	s := open(t, t.TempDir())
	const content = `{"format": 999, "spec": "of another shape"}`
	ok(t, os.WriteFile(s.volumes+"/db.json", []byte(content), 0o600))
	loaded, unreadable := load(t, s)
	if len(loaded) != 0 || len(unreadable) != 1 || !unreadable[0].Newer || string(must(os.ReadFile(s.volumes+"/db.json"))(t)) != content {
		t.Errorf("got %+v, %+v", loaded, unreadable)
	}
}

func TestFailedSaveKeepsTheOldRecord(t *testing.T) {
	s := open(t, t.TempDir())
	ok(t, s.Save(mounted()))
	ok(t, os.Symlink("/dev/full", s.volumes+"/db.json"+partial))
	changed := mounted()
	changed.Spec.RideOut = 0
	if err := s.Save(changed); err == nil || !strings.Contains(err.Error(), "no space") {
		t.Errorf("got %v", err)
	}
	if loaded, _ := load(t, s); !reflect.DeepEqual(loaded, []Record{mounted()}) {
		t.Errorf("got %+v", loaded)
	}
}

func TestOneProcessAtATimeAndOneKeyForAll(t *testing.T) {
	dir := t.TempDir()
	first := open(t, dir)
	if _, err := Open(dir, t.TempDir()); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Fatalf("got %v", err)
	}
	ok(t, first.Close())
	if key := open(t, dir).Key(); string(key) != string(first.Key()) || string(key) == string(open(t, t.TempDir()).Key()) {
		t.Error("the key must last, and be this host's alone")
	}
}
