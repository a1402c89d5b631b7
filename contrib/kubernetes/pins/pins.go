// Package pins remembers which disk a PersistentVolume is. lund forgets that at each detach, and would
// otherwise take a blank disk that the array has put in its place for a new volume, and format it.
//
// A pin is saved before the first pod gets the volume: in a file on the node, and in a ConfigMap if the driver has credentials.
package pins

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/dbus/client"
)

// Store holds the pins.
type Store struct {
	Dir  string
	Kube kubernetes.Interface // nil without credentials
	Log  *slog.Logger

	writing sync.Mutex // a file has one temporary name
}

// Pin is what is known of one volume's disk.
type Pin struct {
	// WWID is empty for a volume that no pod has had.
	WWID string

	store     *Store
	file      file
	local     entry
	volume    *core.PersistentVolume // nil if the cluster cannot tell
	inCluster bool
}

// Find returns the pin of the volume with this handle and disk.
func (s *Store) Find(ctx context.Context, handle string, disk client.Disk) (*Pin, error) {
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	pin := &Pin{store: s, file: fileFor(s.Dir, handle, disk)}
	shared, clusterErr := pin.askCluster(ctx, handle)
	local, err := pin.file.read()
	if err != nil {
		return nil, err
	}
	// A PersistentVolume that has been made again may mean another disk.
	isOfEarlierVolume := pin.volume != nil && local.Volume != "" && local.Volume != pin.volume.UID
	namesAnotherDisk := disk.WWID != "" && disk.WWID != local.WWID
	if !isOfEarlierVolume && !namesAnotherDisk {
		pin.local = local
	}
	pin.WWID, pin.inCluster = cmp.Or(shared, pin.local.WWID), shared != ""
	switch {
	case clusterErr == nil:
		return pin, nil
	case pin.WWID == "" && !apierrors.IsForbidden(clusterErr):
		return nil, fmt.Errorf("cannot ask the cluster whether the volume has held data: %w", clusterErr)
	}
	s.Log.Warn("only this node will know the volume's disk; apply rbac.yaml again if access is forbidden", "volume", handle, "error", clusterErr)
	pin.volume = nil
	return pin, nil
}

// Save pins the volume to a disk.
func (p *Pin) Save(ctx context.Context, wwid string) error {
	saved := entry{WWID: wwid, Volume: p.local.Volume}
	if p.volume != nil {
		saved.Volume = p.volume.UID
	}
	if p.volume != nil && !p.inCluster {
		ctx, cancel := context.WithTimeout(ctx, api.Timeout)
		defer cancel()
		err := p.tellCluster(ctx, wwid)
		if err != nil {
			return fmt.Errorf("cannot tell the cluster which disk the volume is: %w", err)
		}
	}
	if saved == p.local {
		return nil
	}
	p.store.writing.Lock()
	defer p.store.writing.Unlock()
	return p.file.write(saved)
}
