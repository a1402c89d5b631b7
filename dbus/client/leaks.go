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

// LeakOptions are the options of Leaks and RemoveLeaks.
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
