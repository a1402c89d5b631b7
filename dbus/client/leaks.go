package client

import (
	"context"
	"time"

	"github.com/godbus/dbus/v5"
)

// AdoptOptions are the options of Adopt. Its fields are as in AttachOptions.
type AdoptOptions struct {
	RideOut    *time.Duration
	Persistent bool
	Labels     map[string]string
	Timeout    *time.Duration
}

// LeakOptions are the options of Leaks, RemoveLeaks and Adoptable.
type LeakOptions struct {
	Timeout *time.Duration
}

// Leak is something of iSCSI's on the host that no volume has and nothing uses.
type Leak struct {
	ID     string // for RemoveLeaks
	Kind   string // "map", "disk", "session" or "node"
	Target string // empty for a map with no path
	Portal string // empty for a map
	WWID   string // empty for a session or a node record
	Detail string // for a person
}

// Adopt makes a volume of a disk or multipath map that was attached by hand, and returns lund's
// path for it. existing is its absolute path, its kernel or map name, or its WWID.
func (c *Client) Adopt(ctx context.Context, name, existing string, options AdoptOptions) (string, error) {
	d := AttachOptions{RideOut: options.RideOut, Persistent: options.Persistent, Labels: options.Labels, Timeout: options.Timeout}.encode()
	var path dbus.ObjectPath
	var device string
	err := c.manager(ctx, "Adopt", []any{name, existing, d}, &path, &device)
	return device, err
}

// Adoptable is an iSCSI disk on sessions that lund did not make.
type Adoptable struct {
	Name        string // that suits the volume: the name of the multipath map, or else the WWID
	IsVolume    bool   // it is the volume of that name already
	Device      string // the kernel's name for the map or the disk
	WWID        string
	Target      string
	LUN         uint64
	Paths       int
	InUse       bool
	ActivateLVM bool     // it belongs to an active volume group
	BootTargets []string // those of its targets to which a node record has open-iscsi log in at boot
	Refusal     string   // why Adopt would fail, or ""
}

// Adoptable lists what there is to adopt. It changes nothing.
func (c *Client) Adoptable(ctx context.Context, options LeakOptions) ([]Adoptable, error) {
	var rows []dict
	err := c.manager(ctx, "ListAdoptable", []any{options.encode()}, &rows)
	disks := make([]Adoptable, len(rows))
	for i, row := range rows {
		disks[i] = Adoptable{
			Name: field[string](row, "name"), IsVolume: field[bool](row, "is_volume"), Device: field[string](row, "device"),
			WWID: field[string](row, "wwid"), Target: field[string](row, "target"), LUN: field[uint64](row, "lun"),
			Paths: int(field[uint32](row, "paths")), InUse: field[bool](row, "in_use"), ActivateLVM: field[bool](row, "activate_lvm"),
			BootTargets: field[[]string](row, "boot_targets"), Refusal: field[string](row, "refusal"),
		}
	}
	return disks, err
}

// Leaks lists the leaks, in an order in which they could be removed.
func (c *Client) Leaks(ctx context.Context, options LeakOptions) ([]Leak, error) {
	var rows []dict
	if err := c.manager(ctx, "ListLeaks", []any{options.encode()}, &rows); err != nil {
		return nil, err
	}
	leaks := make([]Leak, len(rows))
	for i, row := range rows {
		leaks[i] = Leak{
			ID: field[string](row, "id"), Kind: field[string](row, "kind"), Target: field[string](row, "target"),
			Portal: field[string](row, "portal"), WWID: field[string](row, "wwid"), Detail: field[string](row, "detail"),
		}
	}
	return leaks, nil
}

// RemoveLeaks removes leaks by their IDs, and returns those of all that went. An ID that names
// nothing is no error. If any is in use, it removes none.
func (c *Client) RemoveLeaks(ctx context.Context, ids []string, options LeakOptions) ([]string, error) {
	var removed []string
	err := c.manager(ctx, "RemoveLeaks", []any{ids, options.encode()}, &removed)
	return removed, err
}

func (o LeakOptions) encode() dict { return ResizeOptions(o).encode() }
