package crypt

import (
	"context"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// job is a step at work. It runs in a goroutine of its own, and so has only what does not change.
type job struct {
	env     layer.Env
	host    Host
	below   layer.Verifier
	state   *cryptplan.State
	request cryptplan.Request
	device  string // the encrypted one
}

// action returns a step whose result is the passphrase that it has seen to open the disk, if any.
func (l *Layer) action(step cryptplan.Step, _ reconcile.Attempt) reconcile.Action[volume.Secret] {
	j := job{env: l.env, host: l.host, below: l.below, state: l.state, request: step.Args, device: l.state.Below.Name}
	return func(ctx context.Context) (volume.Secret, error) {
		switch step.Key.Op {
		case cryptplan.Grow:
			return "", j.host.Encryption.GrowMapping(ctx, j.env.Name)
		case cryptplan.Close:
			return "", j.close(ctx)
		}
		return j.usePassphrase(ctx, step.Key.Op)
	}
}

func (j job) usePassphrase(ctx context.Context, op reconcile.Op) (_ volume.Secret, err error) {
	passphrase := j.request.Passphrase.Text
	if passphrase == "" {
		passphrase, err = j.host.Encryption.ReadPassphrase(j.request.Passphrase.File)
		if err != nil {
			return "", err
		}
	}
	release, err := driver.HoldDevice(ctx, j.host.Mounter, j.device, j.below.StillExists)
	if err != nil {
		return "", err
	}
	defer release()
	switch op {
	case cryptplan.Rotate:
		err = j.rotate(ctx, passphrase)
	case cryptplan.Unlock:
		err = j.unlock(ctx, passphrase)
	case cryptplan.Test:
		_, err = j.host.Encryption.Keyslot(ctx, j.device, passphrase)
	}
	if err != nil {
		return "", err
	}
	return passphrase, nil
}

func (j job) close(ctx context.Context) error {
	s := j.state
	mapping := host.MappedDevice{Name: s.Mapping.Device, UUID: s.Mapping.UUID}
	return driver.TakeDown(ctx, j.host.Devices, j.host.Stacked, []host.MappedDevice{mapping}, layer.RemovalOf(s.Record, s.Intent, s.Below), j.env.Log)
}
