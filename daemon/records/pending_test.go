package records

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

// refuseWrites makes every write of db's record fail, until the returned function is called.
func refuseWrites(t *testing.T, s *Store) (allow func()) {
	t.Helper()
	obstacle := s.volumes + "/db.json" + partial
	ok(t, os.MkdirAll(obstacle+"/not-empty", 0o700))
	return func() { ok(t, os.RemoveAll(obstacle)) }
}

func mounted() Record {
	record := whole()
	record.Phase, record.Probe, record.Previous, record.Filesystem.Grow = Attached, false, nil, false
	record.Mounts = []Mount{{Mount: volume.Mount{Directory: "/srv/db"}}}
	return record
}

func TestOnlyWhatARebootMayUndoWaitsForTheDisk(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Record)
		waits  bool
	}{
		"an unmount":      {func(r *Record) { r.Mounts[0].Leaving = true }, true},
		"its end":         {func(r *Record) { r.Mounts, r.Filesystem.Mark = nil, "" }, true},
		"a detach":        {func(r *Record) { r.Phase = Detaching }, true},
		"a path's repair": {func(r *Record) { r.Presence.Paths[0].RegisteredOn++ }, true},
		"a new setting":   {func(r *Record) { r.Spec.Persistent = false }, false},
		"another WWID":    {func(r *Record) { r.LUN.WWID = "36001405ffffff0123456789abcdef012" }, false},
		"a new key":       {func(r *Record) { r.LUN.OwnKeys = append(r.LUN.OwnKeys, 7) }, false},
		"a format":        {func(r *Record) { r.Filesystem.UUID = "another" }, false},
		"a resize":        {func(r *Record) { r.Filesystem.Grow = true }, false},
		"a new mount":     {func(r *Record) { r.Mounts[0].Directory = "/srv/new" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir())
			ok(t, s.Save(mounted()))
			allow := refuseWrites(t, s)
			want := mounted()
			c.change(&want)
			err := s.Save(want)
			if (err == nil) != c.waits {
				t.Fatalf("got %v", err)
			}
			if !c.waits {
				want = mounted()
			}
			loaded, _ := load(t, s)
			allow()
			ok(t, s.Flush())
			ok(t, os.RemoveAll(s.pending)) // as a reboot does
			afterReboot, _ := load(t, s)
			if !reflect.DeepEqual(loaded, []Record{want}) || !reflect.DeepEqual(afterReboot, loaded) {
				t.Errorf("got %+v, and after a reboot %+v", loaded, afterReboot)
			}
		})
	}
}

func TestANewVolumeNeedsTheDisk(t *testing.T) {
	s := open(t, t.TempDir())
	refuseWrites(t, s)
	if s.Save(mounted()) == nil {
		t.Error("its record is only in memory")
	}
}

func TestALaterSaveOrDeletionReplacesAPendingChange(t *testing.T) {
	s := open(t, t.TempDir())
	record := mounted()
	postpone := func() {
		ok(t, s.Save(record))
		allow := refuseWrites(t, s)
		record.LUN.Size++
		ok(t, s.Save(record))
		allow()
	}
	postpone()
	record.LUN.Size++
	ok(t, s.Save(record))
	ok(t, s.Flush())
	loaded, _ := load(t, s)
	if !reflect.DeepEqual(loaded, []Record{record}) {
		t.Errorf("got %+v", loaded)
	}
	postpone()
	ok(t, s.Delete("db"))
	ok(t, s.Flush())
	loaded, _ = load(t, s)
	if len(loaded) != 0 {
		t.Errorf("got %+v", loaded)
	}
}

func TestADeletionWaitsForTheDisk(t *testing.T) {
	s := open(t, t.TempDir())
	inTheWay := s.volumes + "/db.json/not-empty"
	ok(t, os.MkdirAll(inTheWay, 0o700))
	ok(t, s.Delete("db"))
	loaded, unreadable := load(t, s)
	if len(loaded) != 0 || len(unreadable) != 0 || s.Flush() == nil {
		t.Errorf("got %+v, %+v", loaded, unreadable)
	}
	ok(t, os.Remove(inTheWay))
	ok(t, s.Flush())
	if !isAbsent(s.volumes + "/db.json") {
		t.Error("the record is still on disk")
	}
}

func TestARecordThatCannotBeReadIsLeftForAnotherTry(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	ok(t, os.Symlink(dir+"/elsewhere", s.volumes+"/db.json"))
	_, unreadable := load(t, s)
	if len(unreadable) != 1 || !unreadable[0].ReadFailed {
		t.Fatalf("got %+v", unreadable)
	}
	ok(t, os.WriteFile(dir+"/elsewhere", must(os.ReadFile("testdata/format2.json"))(t), 0o600))
	record, failure := s.Reload("db")
	if failure != nil || !reflect.DeepEqual(*record, whole()) {
		t.Errorf("got %+v, %+v", record, failure)
	}
}

func TestAKeyThatCouldNotBeWrittenGoesToDiskBeforeAnyRecord(t *testing.T) {
	dir := t.TempDir()
	ok(t, os.MkdirAll(dir+"/key"+partial+"/not-empty", 0o700))
	s := open(t, dir)
	if s.Save(mounted()) == nil {
		t.Error("a record was written without the key")
	}
	ok(t, os.RemoveAll(dir+"/key"+partial))
	ok(t, s.Save(mounted()))
	if string(must(os.ReadFile(dir+"/key"))(t)) != string(s.Key()) {
		t.Error("another key is on disk")
	}
}

func TestASaveThatCouldNotBeSyncedFailsHoweverOftenItIsRepeated(t *testing.T) {
	s := open(t, t.TempDir())
	ok(t, s.Save(mounted()))
	working := syncDir
	t.Cleanup(func() { syncDir = working })
	syncDir = func(of string) error {
		if strings.HasPrefix(of, s.volumes) {
			return syscall.EIO
		}
		return working(of)
	}
	withKey := mounted()
	withKey.LUN.OwnKeys = append(withKey.LUN.OwnKeys, 7)
	for range 2 {
		err := s.Save(withKey)
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v", err)
		}
	}

	// That stops no detach.
	detaching := mounted()
	detaching.Phase = Detaching
	ok(t, s.Save(detaching))
}
