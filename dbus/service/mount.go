package service

import (
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

func mount(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Mount)
	if err != nil {
		return nil, err
	}
	r.Mount.Directory = directoryArg(c, 1)
	return nil, c.engine.Mount(ctx, arg[string](c, 0), r.FullMount(), r.Wait.Timeout)
}

func unmount(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Unmount)
	if err != nil {
		return nil, err
	}
	return nil, c.engine.Unmount(ctx, directoryArg(c, 0), volume.Unmount{Force: r.Force, Timeout: r.Wait.Timeout})
}

func aboutMount(c *call) subject {
	return subject{volume: arg[string](c, 0), directory: new(directoryArg(c, 1))}
}

// aboutUnmount finds the volumes by their mounts, since the caller gives only the directory.
// Dormant volumes may list it beside the one that is mounted there, and the call changes them all.
func aboutUnmount(c *call) subject {
	directory := directoryArg(c, 0)
	var names []string
	for _, status := range c.engine.Volumes() {
		if slices.ContainsFunc(status.Mounts, func(m volume.MountStatus) bool { return m.Directory == directory }) {
			names = append(names, status.Name)
		}
	}
	if len(names) == 0 {
		return subject{directory: &directory}
	}
	return subject{volume: names[0], neighbours: names[1:], directory: &directory}
}

func directoryArg(c *call, position int) string {
	return volume.TidyDirectory(arg[string](c, position))
}
