package doctor

import (
	"context"
	"fmt"
	"os"
	"strings"
)

const (
	// hiddenMaps is where udev links the multipath maps that are below write barriers.
	hiddenMaps = "/dev/lund-hidden/"
	// lvmDevicesFile lists the only devices that LVM reads, if its use_devicesfile is on.
	lvmDevicesFile = "/etc/lvm/devices/system.devices"
)

// lvm looks whether the administrator's LVM commands would find a physical volume
// both on a write barrier and on the map below it. They refuse to change such a group.
func (e *exam) lvm(ctx context.Context) string {
	var seenTwice []string
	for _, v := range e.known().volumes {
		if v.Exclusive && v.Layers.ActivateLVM && !v.Layers.Encryption.On {
			seenTwice = append(seenTwice, v.Name)
		}
	}
	if len(seenTwice) == 0 {
		return "no volume needs a filter in LVM"
	}
	settings, err := e.Run(ctx, "lvmconfig", "--typeconfig=full", "devices")
	_, statErr := os.Stat(e.path(lvmDevicesFile))
	usesDevicesFile := strings.Contains(settings, "use_devicesfile=1") && statErr == nil
	switch {
	case err != nil:
		e.report(cannotLook, fmt.Errorf("lvmconfig: %w", err))
	case !usesDevicesFile && !strings.Contains(settings, hiddenMaps):
		e.report(lvmDuplicates, some(seenTwice), hiddenMaps)
	}
	return "LVM does not read the maps below write barriers"
}
