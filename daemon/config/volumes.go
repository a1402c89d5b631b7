package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/lund-storage/lund/daemon/volume"
)

type volumeFile struct {
	Name    string  `toml:"name"`
	Target  string  `toml:"target"`
	Portals list    `toml:"portals"`
	LUN     *number `toml:"lun"`

	ExtraPaths []struct {
		Portal string  `toml:"portal"`
		Target string  `toml:"target"`
		LUN    *number `toml:"lun"`
	} `toml:"extra_paths"`
	Interfaces    list             `toml:"interfaces"`
	InitiatorName string           `toml:"initiator_name"`
	Discover      truth            `toml:"discover"`
	WWID          string           `toml:"wwid"`
	ReadOnly      truth            `toml:"read_only"`
	Exclusive     truth            `toml:"exclusive"`
	Takeover      any              `toml:"takeover"` // only to say why it is refused
	RideOut       rideOut          `toml:"ride_out"`
	Labels        map[string]label `toml:"labels"`

	Directory string `toml:"directory"`
	FS        string `toml:"fs"`
	Format    truth  `toml:"format"`
	Options   list   `toml:"options"`
	Block     truth  `toml:"block"`
	NonEmpty  truth  `toml:"nonempty"`

	User         string `toml:"chap_user"`
	Secret       string `toml:"chap_secret"`
	SecretFile   string `toml:"chap_secret_file"`
	UserIn       string `toml:"chap_user_in"`
	SecretIn     string `toml:"chap_secret_in"`
	SecretInFile string `toml:"chap_secret_in_file"`

	DiscoveryUser         string `toml:"discovery_chap_user"`
	DiscoverySecret       string `toml:"discovery_chap_secret"`
	DiscoverySecretFile   string `toml:"discovery_chap_secret_file"`
	DiscoveryUserIn       string `toml:"discovery_chap_user_in"`
	DiscoverySecretIn     string `toml:"discovery_chap_secret_in"`
	DiscoverySecretInFile string `toml:"discovery_chap_secret_in_file"`
}

// Volumes reads a directory of declarations. A bad file is one problem, and stops no other.
func Volumes(dir string, defaults volume.Defaults) (declared volume.Declarations, problems []error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		problems = append(problems, err)
	}
	declaredIn := map[string]string{}
	for _, entry := range entries {
		if !declares(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		spec, err := readVolume(path, defaults)
		if other, taken := declaredIn[spec.Name]; err == nil && taken {
			err = fmt.Errorf("%s: volume %s is already declared in %s", path, volume.Quote(spec.Name), other)
		}
		if err != nil {
			problems = append(problems, err)
			continue
		}
		declaredIn[spec.Name] = path
		declared.Specs = append(declared.Specs, spec)
	}
	declared.Partial = len(problems) > 0
	return declared, problems
}

func declares(file string) bool {
	return strings.EqualFold(filepath.Ext(file), ".toml") && file[0] != '.'
}

func readVolume(path string, defaults volume.Defaults) (volume.Spec, error) {
	file := volumeFile{Name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), RideOut: rideOut{defaults.RideOut}}
	mode, err := decode(path, &file)
	if err != nil {
		return volume.Spec{}, err
	}
	spec, err := file.spec()
	if inline := cmp.Or(file.Secret, file.SecretIn, file.DiscoverySecret, file.DiscoverySecretIn); inline != "" && mode.Perm()&0o077 != 0 {
		err = errors.New("it holds a secret, but others can read it; chmod 600 it, or use chap_secret_file")
	}
	if err != nil {
		return volume.Spec{}, fmt.Errorf("%s: %w", path, err)
	}
	return spec, nil
}

func (f volumeFile) spec() (spec volume.Spec, err error) {
	if f.LUN == nil {
		return spec, errors.New("lun is missing")
	}
	if f.Takeover != nil {
		return spec, errors.New("takeover is never stored, since every boot would repeat it; use lunctl fence to evict a dead holder once")
	}
	spec = volume.Spec{
		Name: f.Name, Target: strings.TrimSpace(f.Target), LUN: uint64(*f.LUN), Interfaces: f.Interfaces, InitiatorName: strings.TrimSpace(f.InitiatorName),
		Discover: bool(f.Discover), ReadOnly: bool(f.ReadOnly), Exclusive: bool(f.Exclusive), RideOut: f.RideOut.value, Persistent: true,
		CHAP:          volume.CHAP{User: f.User, UserIn: f.UserIn},
		DiscoveryCHAP: volume.CHAP{User: f.DiscoveryUser, UserIn: f.DiscoveryUserIn},
	}
	if f.Labels != nil {
		spec.Labels = map[string]string{}
	}
	for key, label := range f.Labels {
		spec.Labels[key] = label.value
	}
	if spec.Portals, err = volume.ParsePortals(f.Portals); err != nil {
		return spec, err
	}
	for _, extra := range f.ExtraPaths {
		portal, err := volume.ParsePortal(extra.Portal)
		if err != nil {
			return spec, fmt.Errorf("extra_paths: %w", err)
		}
		spec.ExtraPaths = append(spec.ExtraPaths, volume.ExtraPath{
			Portal: portal, Target: cmp.Or(strings.TrimSpace(extra.Target), spec.Target), LUN: uint64(*cmp.Or(extra.LUN, f.LUN)),
		})
	}
	if f.Directory != "" {
		spec.Mount = &volume.Mount{
			Directory: volume.TidyDirectory(f.Directory), FS: strings.ToLower(strings.TrimSpace(f.FS)), Format: bool(f.Format), ReadOnly: spec.ReadOnly,
			Options: volume.SplitOptions(strings.Join(f.Options, ",")), Block: bool(f.Block), NonEmpty: bool(f.NonEmpty),
		}
	} else if f.FS != "" || f.Format || len(f.Options) > 0 || f.Block || f.NonEmpty {
		return spec, errors.New("fs, format, options, block and nonempty need a directory")
	}
	if f.WWID != "" {
		if spec.WWID, err = volume.ParseWWID(f.WWID); err != nil {
			return spec, err
		}
	}
	if err := cmp.Or(
		readSecret(&spec.CHAP.Secret, "chap_secret", f.Secret, f.SecretFile),
		readSecret(&spec.CHAP.SecretIn, "chap_secret_in", f.SecretIn, f.SecretInFile),
		readSecret(&spec.DiscoveryCHAP.Secret, "discovery_chap_secret", f.DiscoverySecret, f.DiscoverySecretFile),
		readSecret(&spec.DiscoveryCHAP.SecretIn, "discovery_chap_secret_in", f.DiscoverySecretIn, f.DiscoverySecretInFile),
	); err != nil {
		return spec, err
	}
	return spec, spec.Check()
}

func readSecret(into *volume.Secret, key, inline, path string) (err error) {
	switch {
	case path == "":
		*into = volume.Secret(inline)
	case inline != "":
		err = fmt.Errorf("give %[1]s or %[1]s_file, not both", key)
	default:
		*into, err = volume.ReadSecretFile(path)
	}
	return err
}
