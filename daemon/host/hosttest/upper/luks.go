package upper

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// TurnTime is how long a format waits for other volumes.
const TurnTime = 10 * time.Second

var errWrongPassphrase = volume.Errorf(volume.WrongPassphrase, "the passphrase opens none of the disk's keyslots")

func (f *Fake) keyslotOf(passphrase volume.Secret) (int, error) {
	for keyslot, has := range f.keyslots {
		if has == passphrase {
			return keyslot, nil
		}
	}
	return 0, errWrongPassphrase
}

func (p *process) ReadPassphrase(path string) (passphrase volume.Secret, _ error) {
	p.f.do(func() { passphrase = p.f.files[path] })
	if passphrase == "" {
		return "", volume.Errorf(volume.InvalidArgs, "cannot read a secret from %s", path)
	}
	return passphrase, nil
}

func (p *process) ReadHeader(context.Context, string) (header *host.LUKSHeader, _ error) {
	p.f.do(func() {
		if p.f.header != nil {
			header = new(*p.f.header)
			header.Keyslots = slices.Sorted(maps.Keys(p.f.keyslots))
		}
	})
	return header, nil
}

// WriteHeader adds the keyslot after the header, as cryptsetup does.
func (p *process) WriteHeader(ctx context.Context, _, uuid string, passphrase volume.Secret, mayWrite func() error) error {
	err := blocking.Sleep(ctx, TurnTime)
	if err == nil {
		err = mayWrite()
	}
	if err != nil {
		return err
	}
	err = p.change(ctx, "WriteHeader", func(f *Fake) error {
		if len(f.keyslots) > 0 {
			f.harm = append(f.harm, "wrote over a LUKS header that had a keyslot")
		}
		f.header = &host.LUKSHeader{Version: 2, UUID: uuid}
		clear(f.keyslots)
		return nil
	})
	if err != nil {
		return err
	}
	return p.change(ctx, "WriteHeader's end", func(f *Fake) error {
		f.keyslots[0] = passphrase
		return nil
	})
}

func (p *process) Keyslot(ctx context.Context, _ string, passphrase volume.Secret) (keyslot int, _ error) {
	err := p.change(ctx, "Keyslot", func(f *Fake) (err error) {
		keyslot, err = f.keyslotOf(passphrase)
		return err
	})
	return keyslot, err
}

func (p *process) AddKeyslot(ctx context.Context, _ string, existing, added volume.Secret) error {
	return p.change(ctx, "AddKeyslot", func(f *Fake) error {
		_, err := f.keyslotOf(existing)
		if err != nil {
			return err
		}
		free := 0
		for f.keyslots[free] != "" {
			free++
		}
		f.keyslots[free] = added
		return nil
	})
}

func (p *process) RemoveKeyslot(ctx context.Context, _ string, keyslot int, remaining volume.Secret) error {
	return p.change(ctx, "RemoveKeyslot", func(f *Fake) error {
		for other, has := range f.keyslots {
			if other != keyslot && has == remaining {
				delete(f.keyslots, keyslot)
				return nil
			}
		}
		return errWrongPassphrase
	})
}

func (p *process) Mapping(name string, _ host.LUKSHeader) (mapping *host.Mapping, _ error) {
	p.f.do(func() {
		if p.f.mappings[name] != nil {
			mapping = new(*p.f.mappings[name])
		}
	})
	return mapping, nil
}

func (p *process) Unlock(ctx context.Context, name, device string, passphrase volume.Secret, readOnly bool) error {
	below := p.mapOf(device)
	return p.change(ctx, "Unlock", func(f *Fake) error {
		_, err := f.keyslotOf(passphrase)
		if err == nil {
			f.mappings[name] = &host.Mapping{UUID: below.WWID, Device: device, Instance: below.Instance, On: device, Size: below.Size, ReadOnly: readOnly}
		}
		return err
	})
}

func (p *process) GrowMapping(ctx context.Context, name string) error {
	mapping, _ := p.Mapping(name, host.LUKSHeader{})
	size := p.mapOf(mapping.On).Size
	return p.change(ctx, "GrowMapping", func(f *Fake) error {
		f.mappings[name].Size = size
		return nil
	})
}
