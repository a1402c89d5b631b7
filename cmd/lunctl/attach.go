package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach NAME --target IQN --portal PORTAL... --lun N",
		Short: "Attach a volume and print its device",
		Long: `Attach a LUN under a name of your choice, and print the device once it can do
I/O. The volume comes back after a reboot only with --persistent. While no path
works, I/O is queued for --ride-out (120 s by default), and then fails.

One working path is enough unless --min-paths says otherwise. lund adds the
others in the background. Repeating the command is safe: it applies the portals
and flags that you give, and leaves the other settings as they are.

With --exclusive, lund reserves the LUN, and the array refuses other hosts'
writes. The LUN stays reserved after a detach. If another host holds it,
--takeover if-dead evicts that host unless it responds within 15 s.
--takeover force evicts it at once, and its unwritten data is lost.

With --passphrase-file, the LUN is a LUKS disk, and the device is the decrypted
one. --format then also writes the LUKS header if the disk is blank.

A duration is 30s, 2m or a number of seconds. /etc/lund/lund.toml may change
the defaults.`,
		Example: `  lunctl attach db --target iqn.2026-01.org.example:db --lun 0 \
      --portal 192.0.2.17 --portal 192.0.2.33

  # Two paths or nothing, with CHAP, and again after each reboot:
  lunctl attach db --target iqn.2026-01.org.example:db --lun 0 \
      --portal 192.0.2.17 --discover --min-paths 2 --persistent \
      --chap-user db --chap-secret-file /root/db.secret

  # Mounted in the same step, and detached again by "lunctl unmount /srv/db":
  lunctl attach db --target iqn.2026-01.org.example:db --lun 0 \
      --portal 192.0.2.17 --directory /srv/db --format --auto-detach`,
		Args: needs("the volume's name"),
	}
	r := optionFlags(cmd, option.Attach|option.Address)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := a.readSecrets(r)
		if err != nil {
			return err
		}
		if r.Wait.Takeover == volume.Force && !a.dryRun {
			a.sayf(forceWarning)
		}
		return a.attach(cmd.Context(), args[0], r)
	}
	return cmd
}

func (a *app) attach(ctx context.Context, name string, r *option.Request) error {
	disk := request.Disk(r)
	paths := &progress{app: a, name: name, shown: map[string]string{}}
	stop := paths.start(ctx)
	var device string
	result, err := a.apply(func(c *client.Client) (err error) {
		device, err = c.Attach(ctx, name, disk.Target, disk.Portals, disk.LUN, request.Attach(r))
		return err
	})
	stop()
	if err != nil {
		return err
	}
	return a.printAttached(ctx, name, device, result, paths.show)
}

// printAttached prints a new volume's device, and says aloud if it is not healthy.
func (a *app) printAttached(ctx context.Context, name, device string, result outcome, seen func(client.Volume)) error {
	if a.dryRun {
		return a.printAlone(report{Name: name, outcome: &result}, batch{})
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	v, err := a.lund.Volume(ctx, name)
	switch {
	case err != nil && a.json:
		return err
	case err != nil:
		a.sayf("%s is attached, but its health is unknown: %v", name, err)
	default:
		seen(v)
		if v.Health != client.HealthHealthy {
			a.sayf("%s is attached but %s, with %d of %d paths: %s", v.Name, v.Health, v.PathsUp, v.PathsWanted, reasonOf(v))
		}
	}
	if a.json {
		return a.printJSON(attachedJSON{newVolumeJSON(v), result})
	}
	return a.print(clean(device) + "\n")
}

// progress prints a line for each change of a path, and for what an exclusive attach waits
// for. It moves no cursor, so an interrupt leaves the terminal as it was.
type progress struct {
	*app
	name   string
	shown  map[string]string // the last state printed, by path
	reason string            // the last one printed
}

// start follows the volume until stop is called.
func (p *progress) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	if p.progress && !p.dryRun {
		watcher.Go(func() {
			for event := range p.lund.Watch(ctx) {
				if event.Volume.Name == p.name && event.Type != client.Removed {
					p.show(event.Volume)
				}
			}
		})
	}
	return func() {
		cancel()
		watcher.Wait()
	}
}

func (p *progress) show(v client.Volume) {
	if !p.progress {
		return
	}
	for _, path := range v.Paths {
		name, state := pathName(v, path), pathSummary(path)
		if p.shown[name] != state {
			p.shown[name] = state
			fmt.Fprintf(p.stderr, "  %-21s  %s\n", clean(name), clean(state))
		}
	}
	// The paths are all up during a challenge, so they do not explain the wait.
	if v.Exclusive && v.State == client.StateAttaching && v.Reason != "" && v.Reason != p.reason {
		p.reason = v.Reason
		fmt.Fprintf(p.stderr, "  %s\n", clean(v.Reason))
	}
}

// pathName says no more than it takes to tell a volume's paths apart.
func pathName(v client.Volume, path client.Path) string {
	name := viaInterface(path.Portal, path.Interface)
	if other := otherTarget(v, path); other != "" {
		name += " (" + other + ")"
	}
	return name
}

func viaInterface(portal, iface string) string {
	if iface == "" || iface == "default" {
		return portal
	}
	return portal + " via " + iface
}

func otherTarget(v client.Volume, path client.Path) string {
	if strings.EqualFold(path.Target, v.Target) && path.LUN == v.LUN {
		return ""
	}
	return fmt.Sprintf("%s LUN %d", path.Target, path.LUN)
}

func pathSummary(path client.Path) string {
	summary := string(path.State)
	if path.Disk != "" {
		summary += " (" + path.Disk + ")"
	}
	if path.LastError != "" && pathConcern(path.State) > fine {
		summary += ": " + path.LastError
	}
	return summary
}
