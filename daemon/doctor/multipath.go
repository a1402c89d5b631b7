package doctor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/multipath"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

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
	config := multipath.ParseConfig(out)
	e.blacklist(config)
	if dir := config.Setting("config_dir"); dir != "" && strings.TrimRight(dir, "/") != "/etc/multipath/conf.d" {
		e.report(otherConfigDir, volume.Quote(dir))
	}
	if key := config.Setting("reservation_key"); key != "" && key != "file" {
		e.report(reservationKey)
	}
	attribute := config.Setting("uid_attribute")
	if attribute != "" && attribute != "ID_SERIAL" {
		e.report(otherUIDAttribute, volume.Quote(attribute))
	}
	if config.Setting("fast_io_fail_tmo") == "off" {
		e.report(slowFailover)
	}
	// While lund has volumes it sets this itself, unless the administrator has.
	if config.Setting("queue_without_daemon") == "no" && config.HasRideOuts() {
		e.report(noQueueWithoutDaemon)
	}
	return "the blacklist and the settings suit iSCSI"
}

func (e *exam) blacklist(config multipath.Config) {
	// What matches these matches any disk.
	const anyName, anyWWID, every = "Qzxq", "36fedcba9876543210fedcba987654321", "every iSCSI disk"
	if entry, barred := config.Bars("protocol", "scsi:iscsi"); barred {
		e.report(blacklisted, entry, every)
	}
	if entry, barred := config.Bars("devnode", "sdqq"); barred {
		e.report(blacklisted, entry, every)
	} else {
		// Not sda, which is often meant. But "^sda" also takes the 27th disk.
		for _, name := range []string{"sdb", "sdc", "sdd", "sde", "sdf", "sdaa"} {
			if entry, barred := config.Bars("devnode", name); barred {
				e.report(mayBeBlacklisted, entry, "an iSCSI disk that is named "+name)
				break
			}
		}
	}
	// With an exception by device, someone has listed their arrays.
	listed := slices.ContainsFunc(config, func(x multipath.Entry) bool { return x.Section == "blacklist_exceptions" && x.Block != 0 })
	reported := 0
	for _, device := range config {
		if device.Section != "blacklist" || device.Block <= reported || listed {
			continue
		}
		narrow := slices.ContainsFunc(config, func(x multipath.Entry) bool { return x.Block == device.Block && !multipath.Matches(x.Value, anyName) })
		if !narrow {
			e.report(blacklisted, device, every)
			reported = device.Block
		}
	}
	if entry, barred := config.Bars("property", "ID_SERIAL"); barred {
		e.report(mayBeBlacklisted, entry, every)
	}
	if entry, barred := config.Bars("wwid", anyWWID); barred {
		e.report(mayBeBlacklisted, entry, "each new LUN")
	}
	for _, v := range e.known().volumes {
		if entry, barred := config.Bars("wwid", v.WWID); barred && v.WWID != "" {
			e.report(blacklisted, entry, "volume "+volume.Quote(v.Name))
		}
	}
}
