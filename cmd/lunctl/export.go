package main

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export {NAME... | --label KEY=VALUE | --all}",
		Short: "Print a volume as a file for /etc/lund/volumes.d",
		Long: `Print the file that would declare a volume as it is now. It holds no secret.
Comments at its top name the files that you have to write the secrets to.
Several volumes need a file each, and a comment says where each file begins.
Only root may run this, since it reads lund's records.`,
		Example: "  lunctl export db >/etc/lund/volumes.d/db.toml",
	}
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := chosen.require(cmd)
		if err != nil {
			return err
		}
		files, err := a.export(chosen)
		if err != nil {
			return err
		}
		return a.printFiles(files, len(chosen.names) == 1)
	}
	return cmd
}

type fileJSON struct {
	Name string `json:"name"`
	TOML string `json:"toml"`
}

func (a *app) printFiles(files []fileJSON, alone bool) error {
	switch {
	case alone && a.json:
		return a.printJSON(files[0])
	case alone:
		return a.print(files[0].TOML)
	case a.json:
		return a.printJSON(files)
	}
	var texts []string
	for _, file := range files {
		texts = append(texts, "# ---- "+volume.FileName(file.Name)+".toml\n"+file.TOML)
	}
	return a.print(strings.Join(texts, "\n"))
}

func (a *app) export(chosen *selection) ([]fileJSON, error) {
	m := a.machine()
	if !m.Privileged {
		return nil, failure(client.AccessDenied, "only root may export a volume")
	}
	stored, _, err := records.Peek(filepath.Join(m.Root, records.Dir), filepath.Join(m.Root, records.PendingDir))
	if err != nil {
		return nil, failure(client.Failed, "cannot read lund's records: %v", err)
	}
	files := []fileJSON{}
	for _, rec := range stored {
		if rec.Probe || !chosen.includes(client.Volume{Name: rec.Spec.Name, Labels: rec.Spec.Labels}) {
			continue
		}
		text, err := config.Export(rec)
		if err != nil {
			return nil, failure(client.Failed, "cannot write %q as TOML: %v", rec.Spec.Name, err)
		}
		files = append(files, fileJSON{rec.Spec.Name, text})
	}
	for _, name := range chosen.names {
		if !slices.ContainsFunc(files, func(file fileJSON) bool { return file.Name == name }) {
			return nil, failure(client.NotFound, "there is no volume %q with a record that can be read", name)
		}
	}
	return files, nil
}
