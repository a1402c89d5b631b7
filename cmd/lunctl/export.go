package main

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export NAME",
		Short: "Print a volume as a file for /etc/lund/volumes.d",
		Long: `Print the file that would declare a volume as it is now. It holds no secret.
Comments at its top name the files that you have to write the secrets to.
Only root may run this, since it reads lund's records.`,
		Example: "  lunctl export db >/etc/lund/volumes.d/db.toml",
		Args:    needs("the volume's name"),
		RunE: func(_ *cobra.Command, args []string) error {
			rec, err := a.findRecord(args[0])
			if err != nil {
				return err
			}
			text, err := config.Export(rec)
			if err != nil {
				return failure(client.Failed, "cannot write the volume as TOML: %v", err)
			}
			return a.print(text)
		},
	}
}

func (a *app) findRecord(name string) (records.Record, error) {
	m := a.machine()
	if !m.Privileged {
		return records.Record{}, failure(client.AccessDenied, "only root may export a volume")
	}
	stored, _, err := records.Peek(filepath.Join(m.Root, records.Dir), filepath.Join(m.Root, records.PendingDir))
	if err != nil {
		return records.Record{}, failure(client.Failed, "cannot read lund's records: %v", err)
	}
	for _, rec := range stored {
		if rec.Spec.Name == name && !rec.Probe {
			return rec, nil
		}
	}
	return records.Record{}, failure(client.NotFound, "there is no volume %q with a record that can be read", name)
}
