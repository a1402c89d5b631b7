package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/blocktree"
	"github.com/lund-storage/lund/dbus/client"
)

// readStack returns the volume's lowest device with all that lies on it. It is empty if the volume has no device.
func (a *app) readStack(ctx context.Context, v client.Volume) []blocktree.Device {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if v.Device == "" && !v.Encrypted {
		return nil
	}
	// A path that works is part of the map, so its tree has the devices below the volume's own too.
	lowest := v.Device
	i := slices.IndexFunc(v.Paths, func(p client.Path) bool { return p.Disk != "" && p.State == client.PathUp })
	if i >= 0 {
		lowest = "/dev/" + v.Paths[i].Disk
	}
	if lowest == "" {
		return nil
	}
	tree, err := blocktree.Read(ctx, a.machine().Run, lowest)
	if err != nil || len(tree) == 0 {
		a.sayf("cannot show what is on the volume: %v", err)
		return nil
	}
	stack, _ := tree.StackOf(tree[0].Kernel)
	return []blocktree.Device{stack}
}

func (a *app) formatStack(stack []blocktree.Device) string {
	var b strings.Builder
	var draw func(d blocktree.Device, first, rest string)
	draw = func(d blocktree.Device, first, rest string) {
		text := fmt.Sprintf("%s (%s, %s)", d.Name, d.Type, d.Kernel)
		if len(d.Mounts) > 0 {
			text += " on " + strings.Join(d.Mounts, ", ")
		}
		b.WriteString(wrapUnder(first, rest+"  ", text, a.width))
		for i, child := range d.Children {
			branch, below := a.branch(i == len(d.Children)-1)
			draw(child, rest+branch, rest+below)
		}
	}
	for _, d := range stack {
		b.WriteString("\n")
		draw(d, "  ", "  ")
	}
	return b.String()
}
