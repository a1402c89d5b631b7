package doctor

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/blocktree"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/volume"
)

// BootVolume is what decides whether a line of fstab or crypttab finds its device on a volume.
type BootVolume struct {
	Name        string
	Device      string // the kernel's name for any device of its stack; "" while it has none
	Persistent  bool
	ActivateLVM bool
}

// BootProblems lists the lines of fstab and crypttab that would fail at boot if the host also had these volumes.
func BootProblems(ctx context.Context, m Machine, planned []BootVolume) []Finding {
	e := &exam{Machine: m, check: "boot", known: m.learn}
	e.checkBoot(ctx, planned)
	return e.findings
}

func (e *exam) boot(ctx context.Context) string {
	e.checkBoot(ctx, nil)
	return "no line of fstab or crypttab would fail at boot"
}

const linkDirectory = "/dev/lund/"

func (e *exam) checkBoot(ctx context.Context, volumes []BootVolume) {
	for _, v := range e.known().volumes {
		device := e.kernelNameAt(linkDirectory + volume.FileName(v.Name))
		volumes = append(volumes, BootVolume{v.Name, device, v.Persistent, v.Layers.ActivateLVM})
	}
	lines, err := e.bootTables()
	var tree blocktree.Tree
	if err == nil && len(lines) > 0 && len(volumes) > 0 {
		tree, err = blocktree.Read(ctx, e.Run)
	}
	if err != nil {
		e.report(cannotLook, err)
	}
	for _, line := range lines {
		if strings.HasPrefix(line.device, linkDirectory) {
			e.checkLineByName(line, volumes)
			continue
		}
		device := e.kernelNameAt(line.device)
		if device == "" && line.has("_netdev") && len(volumes) > 0 {
			e.report(bootNoDevice, line)
		}
		// systemd waits without limit for the device that a line of crypttab makes.
		waitsForCrypttab := slices.ContainsFunc(lines, func(other tableLine) bool { return other.opens == line.device })
		for _, v := range volumes {
			stack, _ := tree.StackOf(v.Device)
			way := stack.WayTo(device)
			if way != nil && device != "" {
				e.checkLineOnVolume(line, v)
				e.checkWayUp(line, v, way, waitsForCrypttab)
			}
		}
	}
	e.findings = volume.Unique(e.findings)
}

var partitionSuffix = regexp.MustCompile(`-part[0-9]+$`)

func (e *exam) checkLineByName(line tableLine, volumes []BootVolume) {
	written := strings.TrimPrefix(line.device, linkDirectory)
	for _, name := range []string{written, partitionSuffix.ReplaceAllString(written, "")} {
		i := slices.IndexFunc(volumes, func(v BootVolume) bool { return volume.FileName(v.Name) == name })
		if i >= 0 {
			e.checkLineOnVolume(line, volumes[i])
			return
		}
	}
	e.report(bootNoVolume, line)
}

func (e *exam) checkLineOnVolume(line tableLine, v BootVolume) {
	if line.isSwap {
		e.report(bootSwap, line, volume.Quote(v.Name))
	} else if !line.has("_netdev") {
		e.report(bootNoNetdev, line)
	}
	if !v.Persistent {
		e.report(bootNotPersistent, line, volume.Quote(v.Name))
	}
}

var kernelName = regexp.MustCompile(`^/dev/(sd[a-z]+[0-9]*|dm-[0-9]+)$`)

// checkWayUp is for a line that names its device otherwise than by /dev/lund. way has the devices from the volume's map up to that one.
func (e *exam) checkWayUp(line tableLine, v BootVolume, way []blocktree.Device, waitsForCrypttab bool) {
	if kernelName.MatchString(line.device) {
		e.report(bootKernelName, line)
	} else if !line.has("x-systemd.device-timeout") && !waitsForCrypttab && !line.isSwap {
		e.report(bootTimeLimit, line)
	}
	onForeignCrypt := false
	for _, d := range way {
		switch {
		case d.Type == "crypt" && !strings.HasPrefix(d.Name, devmapper.MappingPrefix):
			onForeignCrypt = true
		case strings.HasPrefix(d.Type, "raid"), d.Type == "lvm" && onForeignCrypt:
			e.report(bootNotAssembled, line, volume.Quote(v.Name))
			return
		case d.Type == "lvm" && !v.ActivateLVM:
			e.report(bootNoLVM, line, volume.Quote(v.Name))
		}
	}
}
