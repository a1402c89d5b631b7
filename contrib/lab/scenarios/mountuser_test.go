//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// xfsSize is the least that mkfs.xfs accepts.
const xfsSize = 300 << 20

// shelf is a target on one portal that gains a LUN for each volume, so that a story pays for one login.
type shelf struct {
	*lab.Target
	scene *lab.Scene
	luns  int
}

func newShelf(s *lab.Scene) *shelf {
	return &shelf{Target: s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{}}), scene: s}
}

func (s *shelf) put(name string, disk *lab.Disk) volume {
	s.Map(s.luns, disk)
	s.luns++
	return volumeOf(name, s.Target, s.luns-1)
}

// blank adds a disk with room for the filesystem, and nothing on it.
func (s *shelf) blank(name, fs string) (volume, *lab.Disk) {
	var spec lab.DiskSpec
	if fs == "xfs" {
		spec.Size = xfsSize
	}
	disk := s.scene.NewDisk(spec)
	return s.put(name, disk), disk
}

// used adds a disk with a filesystem that was made elsewhere, and holds the note.
func (s *shelf) used(name, fs string) (volume, *lab.Disk) {
	v, disk := s.blank(name, fs)
	fillDisk(s.scene, disk, fs)
	return v, disk
}

// note is the content of the file "note", by which a story knows its filesystem again.
const note = "precious"

// fillDisk names its programs in full, to get past watchProgram.
func fillDisk(s *lab.Scene, disk *lab.Disk, fs string) {
	s.Host.Shell(`cd "$(mktemp -d)"; mkdir root; echo "$3" >root/note
		if [ "$2" = ext4 ]; then
			/sbin/mkfs.ext4 -q -d root "$1"
		else
			printf '%s\n' - '0 0' 'd--755 0 0' 'note ---644 0 0 root/note' '$' >proto
			/sbin/mkfs.xfs -q -p proto "$1"
		fi
		rm -r "$PWD"`, disk.File, fs, note)
}

func (u user) writeNote(directory string) {
	u.t.Helper()
	u.Shell(`echo "$2" >"$1/note"`, directory, note)
}

func (u user) checkNote(directory string) {
	u.t.Helper()
	equal(u.t, "the note in "+directory, u.ReadFile(directory+"/note"), note+"\n")
}

// checkSound proves from the array's side that a filesystem is whole, and was unmounted in good order.
func checkSound(t *testing.T, s *lab.Scene, disk *lab.Disk, fs string) {
	t.Helper()
	if fs == "xfs" {
		s.Host.Must("xfs_repair", "-n", "-f", disk.File) // it objects to a log that needs replaying, too
		return
	}
	superblock := s.Host.Shell(`/sbin/e2fsck -fn "$1"; dumpe2fs -h "$1"`, disk.File)
	equal(t, "the filesystem needs recovery", strings.Contains(superblock, "needs_recovery"), false)
}

// newPlace returns an empty directory for a story's mounts.
func (u user) newPlace() string {
	u.t.Helper()
	return u.Must("mktemp", "--directory", "/srv/mounts.XXXX")
}

func mountCommand(name, directory string, flags ...string) []string {
	return append([]string{"lunctl", "mount", name, directory}, flags...)
}

func (u user) mount(name, directory string, flags ...string) {
	u.t.Helper()
	u.Must(mountCommand(name, directory, flags...)...)
}

func (u user) tryMount(name, directory string, flags ...string) lab.Result {
	u.t.Helper()
	return u.Run(mountCommand(name, directory, flags...)...)
}

// unmount also proves that the mount has gone.
func (u user) unmount(directory string, flags ...string) {
	u.t.Helper()
	u.Must(append([]string{"lunctl", "unmount", directory}, flags...)...)
	equal(u.t, "the mounts on "+directory, u.hostMounts(directory), nil)
}

// hostMount is a line of a mount table.
type hostMount struct {
	id, fs  string
	options []string // the mount's and the filesystem's
}

// hostMounts returns what PID 1 sees on a path, and so what every service does.
func (u user) hostMounts(directory string) (mounts []hostMount) {
	u.t.Helper()
	for line := range strings.Lines(u.ReadFile("/proc/1/mountinfo")) {
		if f := strings.Fields(line); f[4] == directory {
			mounts = append(mounts, hostMount{f[0], f[len(f)-3], strings.Split(f[5]+","+f[len(f)-1], ",")})
		}
	}
	return mounts
}

// checkMounted proves that the host has just one mount on a path, with at least these options.
func (u user) checkMounted(directory, fs string, options ...string) hostMount {
	u.t.Helper()
	got := u.hostMounts(directory)
	if len(got) != 1 || got[0].fs != fs || slices.ContainsFunc(options, func(o string) bool { return !slices.Contains(got[0].options, o) }) {
		u.t.Fatalf("want %s %v on %s, but the host has %+v", fs, options, directory, got)
	}
	return got[0]
}

// mountStatus is one of the mounts that `lunctl status --json` prints.
type mountStatus struct {
	Directory, FS, State string
	ReadOnly             bool `json:"read_only"`
	Block                bool
	Options              []string
	LastError            string `json:"last_error"`
}

func (u user) mounts(name string) []mountStatus {
	u.t.Helper()
	var s struct{ Mounts []mountStatus }
	decode(u.t, u.Must("lunctl", "status", name, "--json"), &s)
	return s.Mounts
}

// waitMount waits for a volume's only mount to be in a state.
func (u user) waitMount(name, state string) mountStatus {
	u.t.Helper()
	var got []mountStatus
	u.scene.Eventually("the mount of "+name+" to be "+state, func() error {
		got = u.mounts(name)
		if len(got) != 1 || got[0].State != state {
			return fmt.Errorf("it has %+v", got)
		}
		return nil
	})
	return got[0]
}

// occupy starts a process, "sleep", that keeps a directory in use.
func (u user) occupy(directory string) *lab.Process {
	u.t.Helper()
	p := u.Start("sh", "-ec", `cd "$0"; echo there; exec sleep infinity`, directory)
	p.WaitForOutput("there")
	return p
}

// watchProgram puts a shell script before a program on lund's PATH, and returns a count of its runs.
// The program itself, "$real", follows unless the script exits. In the first run, $first is set. A run with no arguments does not count.
func (u user) watchProgram(program, script string) (runs func() int) {
	u.t.Helper()
	log := "/run/" + program + ".runs"
	u.WriteFile(log, "", 0o644)
	u.WriteFile("/usr/local/sbin/"+program, fmt.Sprintf(
		"#!/bin/sh\nreal=/sbin/%s\n[ $# != 0 ] || exec $real\n[ -s %s ] || first=1\necho >>%[2]s\n%s\nexec $real \"$@\"\n", program, log, script), 0o755)
	return func() int { return len(u.ReadFile(log)) }
}
