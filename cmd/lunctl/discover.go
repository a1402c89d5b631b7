package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) discoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discover PORTAL",
		Short: "List the targets that a portal offers",
		Long: `List the targets that a portal offers, each with its portals. No node record is
left on this host. Here --chap-* and --discovery-chap-* mean the same.`,
		Example: `  lunctl discover 192.0.2.17
  lunctl discover '[2001:db8::17]:3260' --chap-user me --chap-secret-file -`,
		Args: needs("a portal"),
	}
	var asJSON bool
	r := optionFlags(cmd, option.Discover)
	jsonFlag(cmd, &asJSON)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if r.HasCHAP() && r.HasDiscoveryCHAP() {
			return errors.New("--chap-* and --discovery-chap-* mean the same here; give only one set")
		}
		err := r.ReadSecrets(a.readSecret)
		if err != nil {
			return err
		}
		targets, err := a.lund.Discover(cmd.Context(), args[0], request.Discover(r))
		switch {
		case err != nil:
			return err
		case asJSON:
			return a.printJSON(newTargetsJSON(targets))
		}
		return a.print(formatTargets(targets))
	}
	return cmd
}

// formatTargets gives each name a line, since it is long and must be copied whole.
func formatTargets(targets []client.Target) string {
	var b strings.Builder
	for _, target := range targets {
		b.WriteString(clean(target.Name) + "\n")
		for _, portal := range target.Portals {
			b.WriteString("    " + clean(portal) + "\n")
		}
	}
	return b.String() + listed(len(targets), "target")
}
