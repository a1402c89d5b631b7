package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

const forceWarning = "warning: taking over by force; a live holder loses the writes that it has not finished"

func (a *app) fenceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fence --target IQN --portal PORTAL... --lun N...",
		Short: "Evict a dead host from LUNs, without attaching them",
		Long: `Evict the host that has reserved the LUNs, unless it is alive. lund registers a
key on each LUN, and a live host removes it. If the host removes any within
15 s, no LUN is taken. Otherwise the LUNs stay reserved, and the next exclusive
attach gets them at once.`,
		Example: `  lunctl fence --target iqn.2026-01.org.example:db --portal 192.0.2.17 \
      --lun 0 --lun 1 --expected-holder 5f3c9a1e0b7d4c62a8e41d90c6b2f7a3`,
		Args: cobra.NoArgs,
	}
	given := newDiskFlags(cmd, option.Fence)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		o := client.FenceOptions{ExpectedHolder: given.ExpectedHolder, Force: given.Force, Timeout: request.Timeout(given.Request)}
		disks, err := a.readDisks(given)
		switch {
		case err != nil:
			return err
		case a.dryRun:
		case o.Force:
			a.sayf(forceWarning)
		case a.progress:
			a.sayf("a holder has 15 s to defend")
		}
		return a.applyAndReport(func(c *client.Client) error { return c.Fence(cmd.Context(), disks, o) })
	}
	return cmd
}

func (a *app) releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release --target IQN --portal PORTAL... --lun N",
		Short: "Free a reserved LUN for other software",
		Long: `Free the reservation that stays on a LUN after an exclusive volume is detached,
or after a fence. That reservation blocks the queued writes of evicted hosts, so
first be sure that every such host has detached or been switched off.`,
		Example: "  lunctl release --target iqn.2026-01.org.example:db --portal 192.0.2.17 --lun 0",
		Args:    cobra.NoArgs,
	}
	given := newDiskFlags(cmd, option.Release)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		disk, err := a.readDisk(given)
		if err != nil {
			return err
		}
		return a.applyAndReport(func(c *client.Client) error {
			return c.Release(cmd.Context(), disk, client.ReleaseOptions{Timeout: request.Timeout(given.Request)})
		})
	}
	return cmd
}

func (a *app) qualifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "qualify --target IQN --portal PORTAL... --lun N",
		Short: "Test whether an array can fence, on a scratch LUN",
		Long: `Test whether an array's persistent reservations work as exclusive volumes need.
Give two portals, or some checks cannot run. The exit status is 0 only if every
check ran and passed.

The LUN must be a scratch LUN that nothing uses, on any host. It is reserved,
written to with its own content, and freed again.`,
		Example: `  lunctl qualify --target iqn.2026-01.org.example:scratch --lun 0 \
      --portal 192.0.2.17 --portal 192.0.2.33`,
		Args: cobra.NoArgs,
	}
	given := newDiskFlags(cmd, option.Qualify)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		disk, err := a.readDisk(given)
		if err != nil {
			return err
		}
		var findings []client.Finding
		qualify := func(c *client.Client) (err error) {
			findings, err = c.Qualify(cmd.Context(), disk, client.QualifyOptions{Timeout: request.Timeout(given.Request)})
			return err
		}
		if a.dryRun {
			return a.applyAndReport(qualify)
		}
		err = qualify(a.lund)
		switch {
		case err != nil:
		case a.json:
			err = a.printJSON(newFindingsJSON(findings))
		default:
			err = a.print(formatFindings(findings, a.width))
		}
		if err != nil {
			return err
		}
		return failedChecks(findings)
	}
	return cmd
}

func failedChecks(findings []client.Finding) error {
	checks := map[client.Verdict][]string{}
	for _, f := range findings {
		checks[f.Verdict] = append(checks[f.Verdict], f.Check)
	}
	if failed := checks[client.VerdictFailed]; failed != nil {
		return failure(client.Unsupported, "the array failed %d of %d checks: %s", len(failed), len(findings), strings.Join(failed, ", "))
	}
	if skipped := checks[client.VerdictSkipped]; skipped != nil {
		return failure(client.Failed, "the array is unproven, since these checks were skipped: %s", strings.Join(skipped, ", "))
	}
	return nil
}

// formatFindings wraps the details, where table would cut them.
func formatFindings(findings []client.Finding, width int) string {
	column := len("CHECK")
	for _, f := range findings {
		column = max(column, len(f.Check))
	}
	var b strings.Builder
	for _, f := range slices.Concat([]client.Finding{{Check: "CHECK", Verdict: "VERDICT", Detail: "DETAIL"}}, findings) {
		prefix := fmt.Sprintf("%-*s%s%-7s%[3]s", column, clean(f.Check), columnGap, clean(string(f.Verdict)))
		b.WriteString(strings.TrimRight(wrap(prefix, f.Detail, width), " \n") + "\n")
	}
	return b.String()
}

// diskFlags name LUNs of one target that need not be volumes.
type diskFlags struct {
	*option.Request
	luns []uint64
}

func newDiskFlags(cmd *cobra.Command, call option.Call) *diskFlags {
	d := &diskFlags{Request: optionFlags(cmd, call|option.Address|option.Connection)}
	lun := option.Named("lun")
	cmd.Flags().Lookup(lun.FlagName()).Value = flagValue{lun.Flag.Argument, func(text string) error {
		err := d.Set(lun, option.Plain(text))
		d.luns = volume.Unique(append(d.luns, d.Spec.LUN))
		return err
	}}
	return d
}

func (a *app) readDisks(d *diskFlags) ([]client.Disk, error) {
	ownLUN := slices.ContainsFunc(d.ExtraPaths, func(path option.ExtraPath) bool { return path.LUN != nil })
	if len(d.luns) > 1 && (d.Has("wwid") || ownLUN) {
		return nil, errors.New("--wwid, and lun= in --extra-path, name one disk; give one --lun with them")
	}
	err := d.ReadSecrets(a.readSecret)
	disks := make([]client.Disk, len(d.luns))
	for i, lun := range d.luns {
		disks[i] = request.Disk(d.Request)
		disks[i].LUN = lun
	}
	return disks, err
}

// readDisk does not let the last --lun win, since fence would have taken them all.
func (a *app) readDisk(d *diskFlags) (client.Disk, error) {
	if len(d.luns) > 1 {
		return client.Disk{}, errors.New("give one --lun at a time")
	}
	disks, err := a.readDisks(d)
	if err != nil {
		return client.Disk{}, err
	}
	return disks[0], nil
}
