package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/units"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) waitCommand() *cobra.Command {
	var timeout time.Duration
	var unitInstance bool
	cmd := &cobra.Command{
		Use:   "wait {NAME... | --label KEY=VALUE | --all}",
		Short: "Wait until a volume is usable",
		Long: `Return once a volume is attached, healthy or degraded, and mounted wherever it
should be. The wait continues through restarts of lund and of the bus. It fails
at once if the volume is unknown, dormant (not attached since a reboot) or
fenced (taken by another host).

lund-volume@NAME.service runs this, so that units can depend on a volume. With
--unit-instance, it also fails if the volume's last mount has been unmounted.`,
		Example: "  lunctl wait db --timeout 5m",
	}
	flags := cmd.Flags()
	flags.Var(single("DURATION", func(text string) (err error) {
		timeout, err = volume.ParseDuration(text)
		return err
	}), "timeout", "give up after this long (default 0: never)")
	flags.BoolVar(&unitInstance, "unit-instance", false, `NAME is a systemd instance name: undo \xNN`)
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, err := cmd.Context(), chosen.require(cmd)
		if err != nil {
			return err
		}
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		return a.each(ctx, chosen, batch{work: func(ctx context.Context, v *report) error {
			if unitInstance {
				v.Name = units.VolumeOf(v.Name)
			}
			v.done = "usable"
			return a.wait(ctx, v.Name, unitInstance)
		}})
	}
	return cmd
}

func (a *app) wait(ctx context.Context, name string, forUnit bool) error {
	var v *client.Volume // nil while lund has no such volume
	var lost error
	synced := false
	for event := range a.lund.Watch(ctx) {
		switch {
		case event.Type == client.Lost:
			synced = false
			lost = event.Err
			a.sayf("%v; waiting", lost)
		case event.Type == client.Synced:
			synced = true
			lost = nil
		case event.Volume.Name != name:
		case event.Type == client.Removed:
			v = nil
		default:
			v = &event.Volume
		}
		switch {
		case !synced:
		case v == nil:
			return failure(client.NotFound, "there is no volume %q", name)
		case v.Health == client.HealthFenced:
			return failure(client.Fenced, "volume %q is fenced: %s", name, v.Reason)
		case v.State == client.StateDormant:
			return failure(client.Failed, "volume %q is dormant; attach it, with --persistent if it is to return after a reboot", name)
		case forUnit && isUnmounted(*v) && !a.mountedBySystemd(ctx, name):
			return failure(client.Failed, "volume %q has been unmounted from %s; mount it, or repeat its attach to use it without a mount", name, v.UnmountedFrom)
		case v.Usable() && awaitedMount(*v, forUnit) == nil:
			return nil
		}
	}
	switch {
	case synced && v.Usable():
		m := awaitedMount(*v, forUnit)
		return failure(client.Timeout, "volume %q is attached, but %s is still %s", name, m.Directory, mountSummary(*m))
	case synced:
		return failure(client.Timeout, "volume %q is still %s", name, volumeSummary(*v))
	case lost != nil:
		return failure(client.Timeout, "cannot learn how volume %q is: %v", name, lost)
	}
	return failure(client.Timeout, "lund did not answer in time")
}

// awaitedMount returns a mount that is wanted and not there, so that no service starts on
// the bare directory. A unit also waits for the outcome of an unmount.
func awaitedMount(v client.Volume, forUnit bool) *client.Mount {
	for _, m := range v.Mounts {
		settled := m.State == client.MountMounted || m.State == client.MountDormant
		ignored := m.State == client.MountUnmounting && !forUnit
		if !settled && !ignored {
			return &m
		}
	}
	return nil
}

// isUnmounted reports whether the volume's last mount has been undone, and no other is on its way.
// A read-only mount may have stayed when the last writable one went.
func isUnmounted(v client.Volume) bool {
	hasMount := slices.ContainsFunc(v.Mounts, func(m client.Mount) bool {
		stayed := m.ReadOnly && m.State == client.MountMounted
		return m.State != client.MountDormant && !stayed
	})
	return v.UnmountedFrom != "" && !hasMount
}

// mountedBySystemd reports whether an fstab line or a .mount unit waits for the volume's unit.
// That needs only the device, and lund's last mount may have served to format it.
func (a *app) mountedBySystemd(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	required, err := a.mountUnitRequires(ctx, name)
	return err == nil && required
}
