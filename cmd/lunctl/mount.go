package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) mountCommand() *cobra.Command {
	var r *option.Request
	cmd := &cobra.Command{
		Use:   "mount NAME DIR",
		Short: "Mount an attached volume",
		Long: `Mount a volume's ext4, XFS or btrfs on a directory. A volume may have
several mounts. Nothing is formatted without --format, and then only a blank
disk. Repeating the command is safe, and applies the options that it gives.

If the disk shows that another host has mounted it, the command fails with Busy.
Give --assume-unmounted only if that host is dead or the LUN is a snapshot.
Two hosts that mount one filesystem destroy it.`,
		Example: `  lunctl mount db /srv/db --fs xfs --format -o noatime
  lunctl mount db /srv/db-view --read-only`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("mount takes two arguments, the volume's name and a directory, but got %d", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			directory, err := absolute(args[1])
			if err != nil {
				return err
			}
			return a.applyAndReport(func(c *client.Client) error { return c.Mount(cmd.Context(), args[0], directory, request.Mount(r)) })
		},
	}
	r = optionFlags(cmd, option.Mount)
	return cmd
}

func (a *app) mayHaveMount(ctx context.Context, directory string) bool {
	volumes, err := a.readVolumes(ctx, nil, true)
	return err != nil || slices.ContainsFunc(volumes, func(v client.Volume) bool { return hasMount(v, directory) })
}

func hasMount(v client.Volume, directory string) bool {
	return slices.ContainsFunc(v.Mounts, func(m client.Mount) bool { return m.Directory == directory })
}

func (a *app) unmountCommand() *cobra.Command {
	var r *option.Request
	cmd := &cobra.Command{
		Use:     "unmount DIR",
		Aliases: []string{"umount"},
		Short:   "Unmount a volume",
		Long: `Unmount a directory that lund mounted. If it is in use, the command fails with
Busy. It succeeds if nothing is mounted there. It refuses a mount that lund did
not make, a device, and a symbolic link to a mount. If the volume was attached
with --auto-detach, its last unmount also detaches it.`,
		Example: "  lunctl unmount /srv/db",
		Args:    needs("the directory"),
		RunE: func(cmd *cobra.Command, args []string) error {
			directory, err := absolute(args[0])
			if err != nil {
				return err
			}
			// Most commands take a name, and this slip would pass for success.
			v, err := a.lund.Volume(cmd.Context(), args[0])
			if err == nil && len(v.Mounts) > 0 && !hasMount(v, directory) {
				return fmt.Errorf("%s is a volume's name, but unmount takes a directory, such as %s; for the directory of that name, give ./%[1]s",
					args[0], v.Mounts[0].Directory)
			}
			// A script may well unmount twice, but a person has more likely mistyped.
			unknown := a.progress && !a.mayHaveMount(cmd.Context(), directory)
			err = a.applyAndReport(func(c *client.Client) error {
				return c.Unmount(cmd.Context(), directory, client.UnmountOptions{Force: r.Force, Timeout: request.Timeout(r)})
			})
			if err == nil && unknown {
				a.sayf("nothing is mounted on %s", directory)
			}
			return err
		},
	}
	r = optionFlags(cmd, option.Unmount)
	return cmd
}

// absolute is not filepath.Abs, which takes "" for the working directory, believes $PWD with
// its symbolic links, and guesses what link/.. is. Such a ".." stays, for lund to refuse.
func absolute(directory string) (string, error) {
	if directory == "" {
		return "", errors.New("the directory is empty text")
	}
	if filepath.IsAbs(directory) {
		return directory, nil
	}
	base, err := syscall.Getwd()
	if err != nil {
		return "", failure(client.Failed, "cannot learn the working directory: %v", err)
	}
	parts := strings.Split(directory, "/")
	for len(parts) > 0 && (parts[0] == "." || parts[0] == "..") {
		base = filepath.Join(base, parts[0])
		parts = parts[1:]
	}
	return strings.Join(slices.Insert(parts, 0, base), "/"), nil
}

func mountSummary(m client.Mount) string {
	var traits []string
	if m.Block {
		traits = append(traits, "block")
	} else if m.FS != "" {
		traits = append(traits, m.FS)
	}
	if m.ReadOnly && !slices.Contains(m.Options, "ro") {
		traits = append(traits, "ro")
	}
	summary := string(m.State)
	traits = append(traits, m.Options...)
	if len(traits) > 0 {
		summary += " (" + strings.Join(traits, ",") + ")"
	}
	if m.LastError != "" {
		summary += ": " + m.LastError
	}
	return summary
}
