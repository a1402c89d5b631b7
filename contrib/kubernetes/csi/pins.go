package csi

import (
	"context"
	"errors"

	"github.com/lund-storage/lund/contrib/kubernetes/pins"
	"github.com/lund-storage/lund/dbus/client"
)

// PinStaged saves the pins of the volumes that are in use. kubelet does not stage those again when the
// driver starts, although that may now have credentials, or be the first version that keeps pins.
func PinStaged(ctx context.Context, volumes []client.Volume, store *pins.Store) (problems error) {
	for _, v := range volumes {
		if !Owns(v) || len(liveMounts(v)) == 0 || v.State != client.StateAttached {
			continue
		}
		pin, err := store.Find(ctx, v.Name, client.Disk{Target: v.Target, LUN: v.LUN})
		if err == nil {
			err = pin.Save(ctx, v.WWID)
		}
		problems = errors.Join(problems, err)
	}
	return problems
}
