package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

func attach(ctx context.Context, c *call) ([]any, error) {
	portals, err := volume.ParsePortals(arg[[]string](c, 2))
	if err != nil {
		return nil, err
	}
	defaults := c.engine.Defaults()
	wait := defaults.Wait
	spec := volume.Spec{
		Name:    arg[string](c, 0),
		Target:  arg[string](c, 1),
		Portals: portals,
		LUN:     arg[uint64](c, 3),
		RideOut: defaults.RideOut,
	}
	o := c.options(4)
	read(o, "min_paths", &wait.MinPaths, asPathCount)
	read(o, "grace", &wait.Grace, asDuration)
	read(o, "timeout", &wait.Timeout, asTimeout)
	read(o, "read_only", &spec.ReadOnly, asBool)
	read(o, "exclusive", &spec.Exclusive, asBool)
	read(o, "takeover", &wait.Takeover, asTakeover)
	read(o, "ride_out", &spec.RideOut, asRideOut)
	read(o, "persistent", &spec.Persistent, asBool)
	read(o, "labels", &spec.Labels, asLabels)
	read(o, "auto_detach", &spec.AutoDetach, asBool)
	spec.Mount = o.mountWithAttach(spec.ReadOnly)
	o.connection(&spec)
	if !o.keepsExisting(spec.Mount) {
		spec.Given = o.givenSettings()
	}
	if err := o.finish(); err != nil {
		return nil, err
	}
	status, err := c.engine.Attach(ctx, spec, wait)
	return []any{api.VolumePath(spec.Name), sendable(status.Device)}, err
}

// keepsExisting reads the option by which a caller leaves the settings of an existing volume and its mount alone.
func (o *options) keepsExisting(mount *volume.Mount) (keep bool) {
	read(o, "keep_existing", &keep, asBool)
	if mount != nil {
		mount.KeepExisting = keep
	}
	return keep
}

func (o *options) givenSettings() volume.Given {
	has := func(prefix string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(o.given)), func(name string) bool { return strings.HasPrefix(name, prefix) })
	}
	given := func(name string) bool {
		_, ok := o.given[name]
		return ok
	}
	return volume.Given{
		Portals: true, ExtraPaths: given("extra_paths"), Discover: given("discover"),
		CHAP: has("chap_"), DiscoveryCHAP: has("discovery_chap_"),
		RideOut: given("ride_out"), Persistent: given("persistent"), Labels: given("labels"),
		Interfaces: given("interfaces"), InitiatorName: given("initiator_name"), AutoDetach: given("auto_detach"),
	}
}

func detach(ctx context.Context, c *call) ([]any, error) {
	how := volume.Detach{Timeout: c.engine.Defaults().Wait.Timeout}
	o := c.options(1)
	read(o, "force", &how.Force, asBool)
	read(o, "release", &how.Release, asBool)
	read(o, "timeout", &how.Timeout, asTimeout)
	if err := o.finish(); err != nil {
		return nil, err
	}
	return nil, c.engine.Detach(ctx, arg[string](c, 0), how)
}

func update(ctx context.Context, c *call) ([]any, error) {
	name := arg[string](c, 0)
	current, exists := c.engine.Volume(name)
	change := volume.Change{Timeout: c.engine.Defaults().Wait.Timeout}
	o := c.options(1)
	read(o, "portals", &change.Portals, pointer(asPortals))
	read(o, "discover", &change.Discover, pointer(asBool))
	read(o, "extra_paths", &change.ExtraPaths, pointer(asExtraPaths(current.Target, current.LUN)))
	read(o, "ride_out", &change.RideOut, pointer(asRideOut))
	read(o, "persistent", &change.Persistent, pointer(asBool))
	read(o, "labels", &change.Labels, pointer(asLabels))
	read(o, "timeout", &change.Timeout, asTimeout)
	if chap := new(volume.CHAP); o.chap("", chap) {
		change.CHAP = chap
	}
	if chap := new(volume.CHAP); o.chap("discovery_", chap) {
		change.DiscoveryCHAP = chap
	}
	if err := o.finish(); err != nil {
		return nil, err
	}
	if !exists && change.ExtraPaths != nil { // their defaults would be made up
		return nil, notFound(name)
	}
	return nil, c.engine.Update(ctx, name, change)
}

func repair(_ context.Context, c *call) ([]any, error) {
	return nil, c.engine.Repair(arg[string](c, 0))
}

func resize(ctx context.Context, c *call) ([]any, error) {
	timeout, err := c.onlyTimeout(1)
	if err != nil {
		return nil, err
	}
	size, err := c.engine.Resize(ctx, arg[string](c, 0), timeout)
	return []any{size}, err
}

// targetRow is (sas).
type targetRow struct {
	Name    string
	Portals []string
}

func discover(ctx context.Context, c *call) ([]any, error) {
	portal, err := volume.ParsePortal(arg[string](c, 0))
	if err != nil {
		return nil, err
	}
	d := volume.Discovery{Portal: portal, Timeout: c.engine.Defaults().Wait.Timeout}
	o := c.options(1)
	read(o, "interface", &d.Interface, asString)
	read(o, "initiator_name", &d.InitiatorName, asString)
	read(o, "timeout", &d.Timeout, asTimeout)
	if plain, prefixed := o.chap("", &d.CHAP), o.chap("discovery_", &d.CHAP); plain && prefixed {
		o.fail(invalid("chap_* and discovery_chap_* mean the same here; give only one set"))
	}
	if err := o.finish(); err != nil {
		return nil, err
	}
	targets, err := c.engine.Discover(ctx, d)
	rows := make([]targetRow, len(targets))
	for i, target := range targets {
		rows[i] = targetRow{sendable(target.Name), portalTexts(target.Portals)}
	}
	return []any{rows}, err
}

func listVolumes(_ context.Context, c *call) ([]any, error) {
	byName := func(a, b volume.Status) int { return cmp.Compare(a.Name, b.Name) }
	rows := make([]dict, 0, len(c.volumes))
	for _, status := range slices.SortedFunc(maps.Values(c.volumes), byName) {
		row := volumeProperties(status)
		row["Path"] = dbus.MakeVariant(api.VolumePath(status.Name))
		rows = append(rows, row)
	}
	return []any{rows}, nil
}

func getVolume(_ context.Context, c *call) ([]any, error) {
	name := arg[string](c, 0)
	if err := volume.CheckName(name); err != nil {
		return nil, err
	}
	path := api.VolumePath(name)
	if _, ok := c.volumes[path]; !ok {
		return nil, notFound(name)
	}
	return []any{path}, nil
}

func notFound(name string) error {
	return volume.Errorf(volume.NotFound, "there is no volume %s", volume.Quote(name))
}
