package multipath

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// endWWIDsLine ends a last line that a power cut has torn in multipathd's list of WWIDs.
// multipathd (0.9.4) appends to the file without syncing it, and would join the next WWID to
// that line, never find it again, and remove its map at the next reconfigure.
func (m *Maps) endWWIDsLine() {
	file, err := os.OpenFile(m.wwids, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return // multipathd makes it
	}
	defer file.Close()
	var last [1]byte
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		if _, err := file.ReadAt(last[:], info.Size()-1); err == nil && last[0] != '\n' {
			_, _ = file.WriteString("\n") // or else a second reconfigure mends the harm
		}
	}
}

// makeByListing tries to make a map with one load, where "add map" takes two and so doubles udev's work.
// It is only for disks that udev already takes for paths: no other is lund's to list before it has a map.
func (m *Maps) makeByListing(ctx context.Context, wwid string, disks []host.Disk, added string) bool {
	unmarked := func(d host.Disk) bool { return !m.markedAsPath(d.Name) }
	if slices.ContainsFunc(disks, unmarked) || !m.listWWID(wwid) || m.daemon.do(ctx, "add path", added) != nil {
		return false
	}
	made, _ := m.Map(wwid)
	if made == nil {
		return false
	}
	// multipathd (0.9.4) has udev mark the other disks that it took only if it listed the WWID itself.
	for name := range made.Paths {
		if !m.markedAsPath(name) {
			_ = sysfs.Write("change", m.sys, "block", name, "uevent") // it fails for a disk that is going
		}
	}
	return true
}

func (m *Maps) markedAsPath(disk string) bool {
	entry, _ := sysfs.UdevEntry(m.udevData, sysfs.Text(m.sys, "block", disk, "dev"))
	return strings.Contains(entry, "E:DM_MULTIPATH_DEVICE_PATH=1\n")
}

// listWWID does what multipath -a does, under the same lock, and what multipathd would do once it had
// made the map. It reports whether it has added the WWID.
func (m *Maps) listWWID(wwid string) bool {
	file, err := os.OpenFile(m.wwids, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	if !sysfs.PlainWord(wwid) || unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		return false
	}
	line := "/" + wwid + "/\n"
	listed, err := io.ReadAll(file)
	if err != nil || !bytes.HasSuffix(listed, []byte("\n")) || bytes.Contains(listed, []byte("\n"+line)) {
		return false
	}
	_, err = file.WriteString(line)
	return err == nil
}
