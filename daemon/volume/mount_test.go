package volume

import (
	"slices"
	"strings"
	"testing"
)

func TestDirectories(t *testing.T) {
	for _, directory := range []string{
		"/mnt", "/srv/db/", "//srv/./a b", "/home", "/etcd", "/tmp/x", "/var/log/db", "/usr/local/pgsql/data", "/run/media/x",
		"/var/lib/kubelet/pods/1/volumes/lund~iscsi/data",
	} {
		if err := (Mount{Directory: TidyDirectory(directory)}).Check(); err != nil {
			t.Error(err)
		}
	}
	for _, directory := range []string{
		"", "srv", "/", "//", "/etc", "/etc/cron.d", "/usr", "/usr/local", "/usr/bin/", "/var", "/var/lib", "/var/lib/lund/volumes",
		"/run", "/tmp", "/root", "/proc/1/root/etc", "/dev/shm", "/srv/../etc", "/srv/a/../b", "/srv/a\nb", "/" + strings.Repeat("a", 4095),
	} {
		if err := (Mount{Directory: TidyDirectory(directory)}).Check(); KindOf(err) != InvalidArgs {
			t.Errorf("%q was accepted", directory)
		}
	}
}

func TestMountOptions(t *testing.T) {
	good := SplitOptions(` noatime,,data=ordered`, `context="system_u:object_r:a_t:s0:c1,c2",ro`)
	if m := (Mount{Directory: "/a", Options: good}); m.Check() != nil || !m.IsReadOnly() ||
		!slices.Equal(good, []string{"noatime", "data=ordered", `context="system_u:object_r:a_t:s0:c1,c2"`, "ro"}) {
		t.Errorf("got %q, %v", good, m.Check())
	}
	for _, options := range []string{
		"bind", "source=sda", "device=sdb", "subvol=a b", "journal_dev=2049", "logdev=/dev/sda", "usrjquota=../x", "X-mount.subdir=etc", "-o", "a b", `a="b`, "ro,rw",
	} {
		if err := (Mount{Directory: "/a", Options: SplitOptions(options)}).Check(); KindOf(err) != InvalidArgs {
			t.Errorf("%q was accepted", options)
		}
	}
	for _, m := range []Mount{{FS: "zfs"}, {Block: true, Format: true}} {
		m.Directory = "/a"
		if KindOf(m.Check()) != InvalidArgs {
			t.Errorf("%+v was accepted", m)
		}
	}
}
