package doctor

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

func (e *exam) modules(ctx context.Context) string {
	for _, module := range []string{"iscsi_tcp", "dm_multipath"} {
		if sysfs.Inode(e.path("sys/module", module)) != 0 {
			continue
		}
		switch _, err := e.Run(ctx, "modprobe", "--dry-run", module); {
		case errors.Is(err, exec.ErrNotFound) || ctx.Err() != nil:
			e.report(cannotLook, err)
		case err != nil:
			e.report(moduleMissing, module)
		default:
			e.report(moduleUnloaded, module)
		}
	}
	return "the kernel has iscsi_tcp and dm_multipath"
}

func (e *exam) programs(context.Context) string {
	for _, p := range []struct{ name, from string }{
		{"iscsiadm", "open-iscsi or iscsi-initiator-utils"},
		{"multipathd", "multipath-tools or device-mapper-multipath"},
		{"dmsetup", "dmsetup or device-mapper"},
		{"blkid", "util-linux"},
		{"mkfs.ext4", "e2fsprogs"},
		{"e2fsck", "e2fsprogs"},
		{"resize2fs", "e2fsprogs"},
	} {
		if !e.Has(p.name) {
			e.report(programMissing, p.name, p.from)
		}
	}
	if !e.Has("mkfs.xfs") {
		e.report(noXFS)
	}
	for _, v := range e.known().volumes {
		if v.Layers.Encryption.On && !e.Has("cryptsetup") {
			e.report(noLayerProgram, "cryptsetup", volume.Quote(v.Name), "cryptsetup-bin or cryptsetup")
		}
		if v.Layers.ActivateLVM && !e.Has("vgchange") {
			e.report(noLayerProgram, "vgchange", volume.Quote(v.Name), "lvm2")
		}
	}
	return "those that lund runs are installed"
}

// version is major, minor and patch; nil if it is unknown.
type version []int

// Red Hat writes open-iscsi's 2.1.9 as 6.2.1.9, and upstream once wrote 2.0-874.
var versionText = regexp.MustCompile(`(?:^|version (?:6\.)?|tools v)(\d{1,4})\.(\d{1,4})[.-](\d{1,4})`)

func parseVersion(text string) (v version) {
	if match := versionText.FindStringSubmatch(text); match != nil {
		for _, part := range match[1:] {
			n, _ := strconv.Atoi(part) // it has matched
			v = append(v, n)
		}
	}
	return v
}

func (v version) String() string {
	if v == nil {
		return "unknown"
	}
	return strconv.Itoa(v[0]) + "." + strconv.Itoa(v[1]) + "." + strconv.Itoa(v[2])
}

func (e *exam) versionOf(ctx context.Context, program, flag string) version {
	out, _ := e.Run(ctx, program, flag) // the programs check reports one that is missing
	return parseVersion(out)
}

// lacksDiskSequenceNumbers looks for the feature and not at the version, since distributions backport it.
// A kernel that has it gives every disk the attribute. A host with no block device yet cannot show either.
func (e *exam) lacksDiskSequenceNumbers() bool {
	disks, _ := sysfs.List(e.path("sys/block"))
	numbered := func(disk string) bool { return sysfs.Number(e.path("sys/block", disk, "diskseq")) != 0 }
	return len(disks) > 0 && !slices.ContainsFunc(disks, numbered)
}

func (e *exam) versions(ctx context.Context) string {
	kernel := parseVersion(sysfs.Text(e.path("proc/sys/kernel/osrelease")))
	if e.lacksDiskSequenceNumbers() {
		e.report(oldKernel, kernel)
	}
	iscsi, multipath := e.versionOf(ctx, "iscsiadm", "--version"), e.versionOf(ctx, "multipath", "-h")
	for _, fault := range []struct {
		of, from, mended version
		problem
	}{
		{iscsi, version{0}, version{2, 0, 875}, noManualScan},
		{iscsi, version{2, 1, 10}, version{2, 1, 11}, loginHangs},
		{multipath, version{0}, version{0, 9, 2}, multipathCVE},
		{multipath, version{0, 14, 1}, version{0, 14, 3}, multipathBoot},
	} {
		if slices.Compare(fault.of, fault.from) >= 0 && slices.Compare(fault.of, fault.mended) < 0 {
			e.report(fault.problem, fault.of)
		}
	}
	return strings.Join([]string{"Linux " + kernel.String(), "open-iscsi " + iscsi.String(), "multipath-tools " + multipath.String()}, ", ")
}
