package service

import (
	"context"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

// trimTimeout replaces the default of the other calls, since a trim of a large filesystem takes far longer.
const trimTimeout = 6 * time.Hour

func (c *call) drainInArgs() (volume.Drain, time.Duration, error) {
	r, err := c.options(option.Drain)
	if err != nil {
		return volume.Drain{}, 0, err
	}
	d, err := volume.ParseDrain(arg[string](c, 0), r.Interface)
	return d, r.Wait.Timeout, err
}

func drain(c *call) (operation, error) {
	d, timeout, err := c.drainInArgs()
	if err != nil {
		return operation{}, err
	}
	run := func(ctx context.Context) error { return c.Drains.Drain(ctx, d, timeout) }
	preview := func(ctx context.Context) ([]string, error) { return c.Drains.PreviewDrain(ctx, d) }
	return operation{preview: preview, run: noResult(run)}, nil
}

func undrain(c *call) (operation, error) {
	d, timeout, err := c.drainInArgs()
	if err != nil {
		return operation{}, err
	}
	run := func(ctx context.Context) error { return c.Drains.Undrain(ctx, d, timeout) }
	return operation{preview: foreseen(c.Drains.PreviewUndrain(d), nil), run: noResult(run)}, nil
}

func listDrains(_ context.Context, c *call) ([]any, error) {
	rows := []dict{}
	for _, d := range c.Drains.List() {
		portal := ""
		if d.Interface == "" {
			portal = d.Portal.String()
		}
		rows = append(rows, dict{"portal": text(portal), "interface": text(d.Interface)})
	}
	return []any{rows}, nil
}

func recoverVolume(c *call) (operation, error) {
	r, err := c.options(option.Recover)
	if err != nil {
		return operation{}, err
	}
	v := c.volumeNamed(arg[string](c, 0))
	run := func(ctx context.Context) ([]any, error) {
		recovered, err := c.Engine.Recover(ctx, v.Name, r.Wait.Timeout)
		return []any{recovered}, err
	}
	return operation{summary: "recover the filesystem if it has died", preview: foreseen(v.Recover()), run: run}, nil
}

func trim(c *call) (operation, error) {
	r, err := c.options(option.Trim)
	if err != nil {
		return operation{}, err
	}
	if !r.Has("timeout") {
		r.Wait.Timeout = trimTimeout
	}
	v := c.volumeNamed(arg[string](c, 0))
	run := func(ctx context.Context) ([]any, error) {
		bytes, err := c.Engine.Trim(ctx, v.Name, r.Wait.Timeout)
		return []any{bytes}, err
	}
	return operation{preview: foreseen(v.Trim()), run: run}, nil
}

func readCounters(_ context.Context, c *call) ([]any, error) {
	names, rows := arg[[]string](c, 0), []dict{}
	for _, status := range c.Engine.Volumes() {
		if len(names) > 0 && !slices.Contains(names, status.Name) {
			continue
		}
		io, hasDevice := c.ReadIO(status)
		if !hasDevice {
			continue
		}
		paths := []dict{}
		for _, p := range io.Paths {
			paths = append(paths, withCounters(pathProperties(p.Path), p.Counters))
		}
		rows = append(rows, withCounters(dict{"name": text(io.Volume), "paths": dbus.MakeVariant(paths)}, io.Total))
	}
	return []any{rows}, nil
}

func withCounters(row dict, c volume.IOCounters) dict {
	for key, count := range map[string]uint64{
		"reads": c.Reads, "read_bytes": c.ReadBytes, "read_time": uint64(c.ReadTime.Microseconds()),
		"writes": c.Writes, "write_bytes": c.WriteBytes, "write_time": uint64(c.WriteTime.Microseconds()),
		"in_flight": c.InFlight, "errors": c.Errors,
	} {
		row[key] = dbus.MakeVariant(count)
	}
	return row
}
