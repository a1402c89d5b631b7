package client

import (
	"context"
	"time"

	"github.com/godbus/dbus/v5"
)

// Drain names the paths to a portal, or those through a network device. Set one of its fields.
type Drain struct {
	Portal    string
	Interface string
}

// MaintenanceOptions are the options of Drain, Undrain, Recover and Trim.
type MaintenanceOptions struct {
	Timeout *time.Duration
}

func (o MaintenanceOptions) encode() dict { return ResizeOptions(o).encode() }

func (d Drain) args(options MaintenanceOptions) []any {
	encoded := options.encode()
	encoded.put("interface", d.Interface, d.Interface != "")
	return []any{d.Portal, encoded}
}

// Drain takes paths out of use for every volume, until Undrain. It returns TooFewPaths,
// and changes nothing, if a volume would be left without a path.
func (c *Client) Drain(ctx context.Context, d Drain, options MaintenanceOptions) error {
	return c.manager(ctx, "Drain", d.args(options))
}

// Undrain undoes Drain, and returns once the paths work. A drain that does not exist is success.
func (c *Client) Undrain(ctx context.Context, d Drain, options MaintenanceOptions) error {
	return c.manager(ctx, "Undrain", d.args(options))
}

// Drains lists the drains that are in force.
func (c *Client) Drains(ctx context.Context) ([]Drain, error) {
	var rows []dict
	err := c.manager(ctx, "ListDrains", nil, &rows)
	drains := make([]Drain, len(rows))
	for i, row := range rows {
		drains[i] = Drain{Portal: field[string](row, "portal"), Interface: field[string](row, "interface")}
	}
	return drains, err
}

// Recover mounts a filesystem that has died again, and restarts the services that require the volume.
// It reports whether the filesystem had died.
func (c *Client) Recover(ctx context.Context, name string, options MaintenanceOptions) (bool, error) {
	var recovered bool
	err := c.manager(ctx, "Recover", []any{name, options.encode()}, &recovered)
	return recovered, err
}

// Trim returns the free space of a volume's filesystem to the array, and says how many bytes that was.
func (c *Client) Trim(ctx context.Context, name string, options MaintenanceOptions) (uint64, error) {
	var bytes uint64
	err := c.manager(ctx, "Trim", []any{name, options.encode()}, &bytes)
	return bytes, err
}

// Counters are the kernel's counts for one device, since the device was made.
type Counters struct {
	Reads, Writes         uint64
	ReadBytes, WriteBytes uint64
	ReadTime, WriteTime   time.Duration // the sums of the latencies
	InFlight              uint64
	Errors                uint64 // SCSI commands of any kind that have failed
}

// VolumeCounters are the counters of a volume's device, and of those of its paths that have a disk.
type VolumeCounters struct {
	Name  string
	Total Counters
	Paths []PathCounters
}

// PathCounters are the counters of one path.
type PathCounters struct {
	Path     Path
	Counters Counters
}

// ReadCounters reads those of the named volumes, or of all. It leaves out a volume that has no device.
func (c *Client) ReadCounters(ctx context.Context, names ...string) ([]VolumeCounters, error) {
	var rows []dict
	err := c.manager(ctx, "ReadCounters", []any{names}, &rows)
	volumes := make([]VolumeCounters, len(rows))
	for i, row := range rows {
		volumes[i] = VolumeCounters{Name: field[string](row, "name"), Total: decodeCounters(row)}
		for _, path := range field[[]map[string]dbus.Variant](row, "paths") {
			volumes[i].Paths = append(volumes[i].Paths, PathCounters{decodePath(path), decodeCounters(path)})
		}
	}
	return volumes, err
}

func decodeCounters(row dict) Counters {
	return Counters{
		Reads: field[uint64](row, "reads"), ReadBytes: field[uint64](row, "read_bytes"), ReadTime: durationField(row, "read_time"),
		Writes: field[uint64](row, "writes"), WriteBytes: field[uint64](row, "write_bytes"), WriteTime: durationField(row, "write_time"),
		InFlight: field[uint64](row, "in_flight"), Errors: field[uint64](row, "errors"),
	}
}
