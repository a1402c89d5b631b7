package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) detachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach {NAME... | --label KEY=VALUE | --all}",
		Short: "Detach a volume from this host",
		Long: `Flush a volume, remove its device, and log out of the sessions that nothing else
needs. If the volume is in use, or is mounted and --unmount is not given, the
command fails with Busy. It succeeds for an unknown name.

An exclusive volume's LUN stays reserved unless you give --release. Release it
only once every host that was evicted from it has detached or been switched off.
Otherwise such a host's queued writes could still reach the LUN.`,
		Example: `  lunctl detach db
  lunctl detach --label app=shop --unmount
  lunctl detach db --force    # the array is gone for good`,
	}
	r := optionFlags(cmd, option.Detach)
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := chosen.require(cmd)
		if err != nil {
			return err
		}
		o := client.DetachOptions{Force: r.Force, Release: r.Release, Unmount: r.Unmount, Timeout: request.Timeout(r)}
		return a.each(cmd.Context(), chosen, batch{mayDepend: true, work: func(ctx context.Context, v *report) error {
			a.warnBeforeDetach(ctx, v.Name, o)
			return a.change(v, "detached", func(c *client.Client) error { return c.Detach(ctx, v.Name, o) })
		}})
	}
	return cmd
}

func (a *app) warnBeforeDetach(ctx context.Context, name string, o client.DetachOptions) {
	if o.Force && !a.dryRun {
		a.sayf("warning: detaching %s by force; writes may be lost", name)
	}
	// A script may well detach twice, but a person has more likely mistyped.
	if !o.Release && !a.progress {
		return
	}
	_, err := a.lund.Volume(ctx, name)
	switch {
	case client.KindOf(err) != client.NotFound:
	case o.Release:
		a.sayf("warning: %s is not attached, so nothing is released; see lunctl release", name)
	default:
		a.sayf("there is no volume %s, so there is nothing to detach", name)
	}
}

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update {NAME... | --label KEY=VALUE | --all}",
		Short: "Change a volume while it is in use",
		Long: `Change a volume's portals, credentials, ride-out, persistence or labels while it
is in use. Settings that you leave out stay as they are. A flag replaces the
whole of the old value: all portals, all labels, or all four CHAP values. An
empty --label, --extra-path or --chap-user clears the value. --portal also drops
the portals that were discovered, unless you give --discover with it.

--passphrase-file adds a passphrase to an encrypted volume's disk, and then
removes the old one. Put the new passphrase in a new file.

With neither a name nor --all, --label chooses the volumes, and sets no labels.`,
		Example: `  lunctl update db --portal 192.0.2.33 --portal 192.0.2.49
  lunctl update db --chap-user db --chap-secret-file /root/new.secret
  lunctl update db --ride-out forever --persistent=false --label ''`,
	}
	r := optionFlags(cmd, option.Update)
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		labelsChoose := chosen.isEmpty()
		if labelsChoose {
			chosen.labels = r.Spec.Labels
		}
		err := chosen.require(cmd)
		if err != nil {
			return err
		}
		if !r.HasAny(func(o *option.Option) bool { return o.Name != "timeout" && (o.Name != "labels" || !labelsChoose) }) {
			return errors.New("no flag says what to change")
		}
		err = a.readSecrets(r)
		if err != nil {
			return err
		}
		o := request.Update(r)
		if labelsChoose {
			o.Labels = nil
		}
		return a.each(cmd.Context(), chosen, batch{work: func(ctx context.Context, v *report) error {
			return a.change(v, "updated", func(c *client.Client) error { return c.Update(ctx, v.Name, o) })
		}})
	}
	return cmd
}

func (a *app) resizeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resize {NAME... | --label KEY=VALUE | --all}",
		Short: "Grow a volume to its LUN's new size",
		Long: `Grow the LUN on the array first. This command then grows every path, the device
and a mounted filesystem, and prints the size in bytes. A volume never shrinks.`,
		Example: "  lunctl resize db",
	}
	r := optionFlags(cmd, option.Resize)
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := chosen.require(cmd)
		if err != nil {
			return err
		}
		resize := func(ctx context.Context, v *report) error {
			var size uint64
			err := a.change(v, "", func(c *client.Client) (err error) {
				size, err = c.Resize(ctx, v.Name, client.ResizeOptions{Timeout: request.Timeout(r)})
				return err
			})
			v.Size, v.done = volume.IfGiven(size > 0, size), fmt.Sprint(size)
			return err
		}
		return a.each(cmd.Context(), chosen, batch{work: resize, needsAttached: true, alone: printDone})
	}
	return cmd
}

func printDone(r report) string { return r.done + "\n" }

func (a *app) repairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair [NAME... | --label KEY=VALUE]",
		Short: "Retry missing paths now",
		Long: `Retry the missing paths of some volumes, or of all, now. lund also retries by
itself on a timer. The command does not wait for the result.`,
		Example: "  lunctl repair db && lunctl watch db",
	}
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if chosen.isEmpty() {
			return a.applyAndReport(func(c *client.Client) error { return c.Repair(cmd.Context(), "") })
		}
		return a.each(cmd.Context(), chosen, batch{work: func(ctx context.Context, v *report) error {
			return a.change(v, "retrying", func(c *client.Client) error { return c.Repair(ctx, v.Name) })
		}})
	}
	return cmd
}
