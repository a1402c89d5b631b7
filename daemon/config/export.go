package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// declaration is a file in volumes.d, in the order in which Export writes it.
type declaration struct {
	Name          string   `toml:"name"`
	Target        string   `toml:"target"`
	Portals       []string `toml:"portals"`
	LUN           uint64   `toml:"lun"`
	WWID          string   `toml:"wwid,omitempty"`
	Discover      bool     `toml:"discover,omitempty"`
	Interfaces    []string `toml:"interfaces,omitempty"`
	InitiatorName string   `toml:"initiator_name,omitempty"`
	ReadOnly      bool     `toml:"read_only,omitempty"`
	Exclusive     bool     `toml:"exclusive,omitempty"`
	RideOut       string   `toml:"ride_out"`

	PassphraseFile string `toml:"passphrase_file,omitempty"`
	ActivateLVM    bool   `toml:"activate_lvm,omitempty"`
	AutoRecover    bool   `toml:"auto_recover,omitempty"`

	Labels     map[string]string `toml:"labels,omitempty,inline"`
	ExtraPaths []declaredPath    `toml:"extra_paths,omitempty,inline"`
}

type declaredPath struct {
	Portal string `toml:"portal"`
	Target string `toml:"target"`
	LUN    uint64 `toml:"lun"`
}

// declaredMount has no format, which must not outlive the disk's first use.
type declaredMount struct {
	Directory string   `toml:"directory"`
	FS        string   `toml:"fs,omitempty"`
	Options   []string `toml:"options,omitempty"`
	Block     bool     `toml:"block,omitempty"`
	NonEmpty  bool     `toml:"nonempty,omitempty"`
}

// Export writes a volume as a file for volumes.d. For each secret that lund has no file for, it names one that the
// administrator has to fill. Comments at the top say so, and say what the file cannot express.
func Export(rec records.Record) (string, error) {
	rec.TakeBack()
	x := exporter{name: volume.FileName(rec.Spec.Name)}
	parts := []any{x.volume(rec), x.credentials("", rec.Spec.CHAP), x.credentials("discovery_", rec.Spec.DiscoveryCHAP)}
	mount := x.mount(rec)
	if mount != nil {
		parts = append(parts, mount)
	}
	var text strings.Builder
	for _, note := range x.notes {
		text.WriteString("# " + volume.Escape(note) + "\n")
	}
	for _, part := range parts {
		err := toml.NewEncoder(&text).Encode(part)
		if err != nil {
			return "", err
		}
	}
	return text.String(), nil
}

type exporter struct {
	name  string
	notes []string
}

func (x *exporter) secretFile(key string) string {
	path := fmt.Sprintf("%s/%s.%s", Dir, x.name, key)
	x.notes = append(x.notes, fmt.Sprintf("Write the %s to %s, with mode 0600.", key, path))
	return path
}

func (x *exporter) volume(rec records.Record) declaration {
	spec := rec.Spec
	d := declaration{
		Name: spec.Name, Target: spec.Target, LUN: spec.LUN, WWID: rec.LUN.WWID, Discover: spec.Discover,
		Interfaces: spec.Interfaces, InitiatorName: spec.InitiatorName, ReadOnly: spec.ReadOnly, Exclusive: spec.Exclusive,
		RideOut: spec.RideOut.String(), Labels: spec.Labels,
		PassphraseFile: spec.Layers.Encryption.Passphrase.File, ActivateLVM: spec.Layers.ActivateLVM, AutoRecover: spec.Layers.AutoRecover,
	}
	for _, portal := range spec.Portals {
		d.Portals = append(d.Portals, portal.String())
	}
	slices.Sort(d.Portals)
	for _, path := range spec.ExtraPaths {
		d.ExtraPaths = append(d.ExtraPaths, declaredPath{path.Portal.String(), path.Target, path.LUN})
	}
	if spec.Layers.Encryption.On && d.PassphraseFile == "" {
		d.PassphraseFile = x.secretFile("passphrase")
	}
	if spec.AutoDetach {
		x.notes = append(x.notes, "A declared volume has no auto_detach, so that is left out.")
	}
	return d
}

func (x *exporter) credentials(prefix string, chap volume.CHAP) map[string]string {
	keys := map[string]string{}
	if chap.User != "" {
		keys[prefix+"chap_user"] = chap.User
		keys[prefix+"chap_secret_file"] = x.secretFile(prefix + "chap_secret")
	}
	if chap.UserIn != "" {
		keys[prefix+"chap_user_in"] = chap.UserIn
		keys[prefix+"chap_secret_in_file"] = x.secretFile(prefix + "chap_secret_in")
	}
	return keys
}

// mount chooses the first of the mounts that have the volume's own mode, since a file has room for only one.
func (x *exporter) mount(rec records.Record) (chosen *declaredMount) {
	for _, m := range rec.Mounts {
		switch {
		case m.Leaving:
		case chosen == nil && m.IsReadOnly() == rec.Spec.ReadOnly && !m.Once:
			chosen = &declaredMount{m.Directory, m.FS, m.Options, m.Block, m.NonEmpty}
		default:
			x.notes = append(x.notes, fmt.Sprintf("The mount on %s is left out.", volume.Quote(m.Directory)))
		}
	}
	return chosen
}
