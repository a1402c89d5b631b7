package doctor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// entry is one "key value" line of multipath's configuration.
type entry struct {
	section    string // such as "blacklist"
	block      int    // counts the subsections; 0 outside one
	key, value string
}

func (e entry) String() string { return fmt.Sprintf("%s %q", e.key, e.value) }

type multipathConfig []entry

// parseMultipath reads what "multipath -t" prints: every file and built-in value, merged.
func parseMultipath(text string) (config multipathConfig) {
	var open []string
	blocks := 0
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case value == "{":
			open = append(open, key)
			blocks++
		case len(open) == 0:
		case key == "}":
			open = open[:len(open)-1]
		case len(open) == 1:
			config = append(config, entry{open[0], 0, key, strings.Trim(value, `"`)})
		default:
			config = append(config, entry{open[0], blocks, key, strings.Trim(value, `"`)})
		}
	}
	return config
}

// setting returns a value that holds for all devices.
func (c multipathConfig) setting(key string) string {
	for _, section := range []string{"overrides", "defaults"} {
		if i := slices.IndexFunc(c, func(e entry) bool { return e.section == section && e.block == 0 && e.key == key }); i >= 0 {
			return c[i].value
		}
	}
	return ""
}

// matches is as multipath has it: a leading "!" inverts, and "*" alone is anything.
func matches(pattern, text string) bool {
	pattern, inverted := strings.CutPrefix(pattern, "!")
	matched, err := regexp.MatchString(pattern, text)
	return pattern == "*" || err == nil && matched != inverted
}

func (c multipathConfig) find(section, key, text string) (entry, bool) {
	i := slices.IndexFunc(c, func(e entry) bool { return e.section == section && e.key == key && matches(e.value, text) })
	if i < 0 {
		return entry{}, false
	}
	return c[i], true
}

// bars returns the entry that blacklists a device by one of its names. Only an exception of the same kind saves it.
func (c multipathConfig) bars(key, text string) (entry, bool) {
	_, excepted := c.find("blacklist_exceptions", key, text)
	e, barred := c.find("blacklist", key, text)
	return e, barred && !excepted
}

var complaint = regexp.MustCompile(`(?m)/\S+ line \d+, .*$`)

func (e *exam) multipath(ctx context.Context) string {
	out, err := e.Run(ctx, "multipath", "-t")
	if err != nil {
		if !errors.Is(err, exec.ErrNotFound) {
			err = fmt.Errorf("multipath -t failed (%w): %s", err, sysfs.Tidy(out))
		}
		e.report(cannotLook, err)
		return ""
	}
	for _, line := range volume.Unique(complaint.FindAllString(out, -1)) {
		e.report(multipathSyntax, sysfs.Tidy(line))
	}
	config := parseMultipath(out)
	e.blacklist(config)
	if dir := config.setting("config_dir"); dir != "" && strings.TrimRight(dir, "/") != "/etc/multipath/conf.d" {
		e.report(otherConfigDir, volume.Quote(dir))
	}
	if key := config.setting("reservation_key"); key != "" && key != "file" {
		e.report(reservationKey)
	}
	if when := config.setting("flush_on_last_del"); when == "yes" || when == "always" {
		e.report(flushesOnLastPath, when)
	}
	if config.setting("fast_io_fail_tmo") == "off" {
		e.report(slowFailover)
	}
	if config.setting("queue_without_daemon") == "no" {
		e.report(noQueueWithoutDaemon)
	}
	return "the blacklist and the settings suit iSCSI"
}

func (e *exam) blacklist(config multipathConfig) {
	// What matches these matches any disk.
	const anyName, anyWWID, every = "Qzxq", "36fedcba9876543210fedcba987654321", "every iSCSI disk"
	if entry, barred := config.bars("protocol", "scsi:iscsi"); barred {
		e.report(blacklisted, entry, every)
	}
	if entry, barred := config.bars("devnode", "sdqq"); barred {
		e.report(blacklisted, entry, every)
	} else {
		// Not sda, which is often meant. But "^sda" also takes the 27th disk.
		for _, name := range []string{"sdb", "sdc", "sdd", "sde", "sdf", "sdaa"} {
			if entry, barred := config.bars("devnode", name); barred {
				e.report(mayBeBlacklisted, entry, "an iSCSI disk that is named "+name)
				break
			}
		}
	}
	// With an exception by device, someone has listed their arrays.
	listed := slices.ContainsFunc(config, func(x entry) bool { return x.section == "blacklist_exceptions" && x.block != 0 })
	reported := 0
	for _, device := range config {
		if device.section != "blacklist" || device.block <= reported || listed {
			continue
		}
		narrow := slices.ContainsFunc(config, func(x entry) bool { return x.block == device.block && !matches(x.value, anyName) })
		if !narrow {
			e.report(blacklisted, device, every)
			reported = device.block
		}
	}
	if entry, barred := config.bars("property", "ID_SERIAL"); barred {
		e.report(mayBeBlacklisted, entry, every)
	}
	if entry, barred := config.bars("wwid", anyWWID); barred {
		e.report(mayBeBlacklisted, entry, "each new LUN")
	}
	for _, v := range e.known().volumes {
		if entry, barred := config.bars("wwid", v.WWID); barred && v.WWID != "" {
			e.report(blacklisted, entry, "volume "+volume.Quote(v.Name))
		}
	}
}
