package multipath

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// multipathd does not say which of its settings keeps a disk from its map, so lund works that out.

// Matches applies a pattern of the blacklist as multipath does: a leading "!" inverts, and "*" alone is anything.
func Matches(pattern, text string) bool {
	pattern, inverted := strings.CutPrefix(pattern, "!")
	matched, err := regexp.MatchString(pattern, text)
	return pattern == "*" || (err == nil && matched != inverted)
}

func (c Config) find(section, key, text string) (Entry, bool) {
	i := slices.IndexFunc(c, func(e Entry) bool { return e.Section == section && e.Key == key && Matches(e.Value, text) })
	if i < 0 {
		return Entry{}, false
	}
	return c[i], true
}

// Bars returns the entry that blacklists a device by one of its names. Only an exception of the same kind saves it.
func (c Config) Bars(key, text string) (Entry, bool) {
	_, excepted := c.find("blacklist_exceptions", key, text)
	entry, barred := c.find("blacklist", key, text)
	return entry, barred && !excepted
}

// explainBlacklist names the entry that takes a disk, and the exception that would save it.
func (m *Maps) explainBlacklist(ctx context.Context, wwid string, disk host.Disk) error {
	const cure = "to blacklist_exceptions in /etc/multipath.conf, and run multipathd reconfigure"
	text, _ := m.daemon.ask(ctx, "show config") // without it, the advice is the general one below
	config := ParseConfig(text)
	for _, name := range []struct{ key, text, exception string }{
		{"devnode", disk.Name, "^sd[a-z]+"}, // a disk's name changes
		{"protocol", "scsi:iscsi", "scsi:iscsi"},
		{"wwid", wwid, wwid},
	} {
		entry, barred := config.Bars(name.key, name.text)
		if barred {
			return volume.Errorf(volume.Unsupported, "multipathd's blacklist has %s, which takes the disk; narrow that, or add %s %s",
				entry, Entry{Key: name.key, Value: name.exception}, cure)
		}
	}
	vendor := sysfs.Tidy(sysfs.Text(m.sys, "block", disk.Name, "device/vendor"))
	return volume.Errorf(volume.Unsupported, "multipathd's blacklist takes the disk by a device or property entry; "+
		"narrow that, or add one of the same kind, such as a device with vendor %q, %s", vendor, cure)
}

// checkWWID refuses a disk that multipathd knows by another WWID, since its map would never be found.
func (m *Maps) checkWWID(ctx context.Context, wwid, disk string) error {
	listing, _ := m.daemon.ask(ctx, `show paths raw format "%d %w"`) // without it, the caller's own error stands
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		if len(fields) == 2 && fields[0] == disk && fields[1] != wwid {
			return volume.Errorf(volume.Unsupported, "multipathd knows the disk as %s, and not by its WWID %s, so its uid_attribute is not ID_SERIAL; "+
				"in /etc/multipath.conf, take uid_attribute and uid_attrs out of defaults and overrides, set uid_attribute only in the devices "+
				"entries of the arrays that need it, and run multipathd reconfigure", volume.Quote(fields[1]), wwid)
		}
	}
	return nil
}
