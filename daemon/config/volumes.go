package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/lund-storage/lund/daemon/secrets"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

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
		other, taken := declaredIn[spec.Name]
		if err == nil && taken {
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

// volumeSchema has the keys of a declaration, which fill r.
func volumeSchema(r *option.Request) *schema {
	s := newSchema()
	s.addScalar("", "name", func(text string) error {
		r.Spec.Name = text
		return nil
	})
	s.addOptions("", option.Declaration, r)
	return s
}

func readVolume(path string, defaults volume.Defaults) (volume.Spec, error) {
	r := option.NewRequest(defaults)
	r.Spec.Name = strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	r.Spec.Persistent = true
	mode, err := volumeSchema(r).decode(path)
	if err != nil {
		return volume.Spec{}, err
	}
	spec, err := declaredSpec(r, mode)
	if err != nil {
		return volume.Spec{}, fmt.Errorf("%s: %w", path, err)
	}
	return spec, nil
}

func declaredSpec(r *option.Request, mode fs.FileMode) (volume.Spec, error) {
	chap, discovery := r.Spec.CHAP, r.Spec.DiscoveryCHAP
	hasSecret := cmp.Or(chap.Secret, chap.SecretIn, discovery.Secret, discovery.SecretIn) != ""
	mount := r.Mount
	mount.Format = mount.Format && !r.HasPassphrase()
	hasMountSettings := !reflect.ValueOf(mount).IsZero() // a template may write format = false for every volume
	switch {
	case hasSecret && mode.Perm()&0o077 != 0:
		return volume.Spec{}, errors.New("it holds a secret, but others can read it; chmod 600 it, or use chap_secret_file")
	case !r.Has("lun"):
		return volume.Spec{}, errors.New("lun is missing")
	case hasMountSettings && !r.Has("directory"):
		return volume.Spec{}, fmt.Errorf("%s need a directory", strings.Join(mountKeys(), ", "))
	}
	err := r.ReadSecrets(func(_ *option.Option, path string) (volume.Secret, error) { return secrets.ReadFile(path) })
	if err != nil {
		return volume.Spec{}, err
	}
	spec := r.FullSpec()
	return spec, spec.Check()
}

func mountKeys() (names []string) {
	for _, o := range option.For(option.Declaration) {
		if o.NeedsDirectory {
			names = append(names, o.Name)
		}
	}
	return names
}
