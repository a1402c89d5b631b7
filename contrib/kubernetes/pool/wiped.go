package pool

import (
	"context"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
)

// A wiped LUN stays parked, since a node that was evicted from it may still have writes queued.
// A ConfigMap with the name of its PersistentVolume says that it is free all the same.

const (
	wipedLabel = "iscsi.lund.org/wiped"
	// tenantKey has the UID of the PersistentVolume that was wiped.
	tenantKey = "volume"
)

func (p *Provisioner) recordWipe(ctx context.Context, volume *core.PersistentVolume) error {
	err := p.forgetWipe(ctx, volume.Name)
	if err != nil {
		return err
	}
	_, err = p.Kube.CoreV1().ConfigMaps(api.Namespace).Create(ctx, &core.ConfigMap{
		ObjectMeta: meta.ObjectMeta{Name: volume.Name, Labels: map[string]string{wipedLabel: "true"}},
		Data:       map[string]string{tenantKey: string(volume.UID)},
	}, meta.CreateOptions{})
	return err
}

func (p *Provisioner) forgetWipe(ctx context.Context, name string) error {
	return unlessGone(p.Kube.CoreV1().ConfigMaps(api.Namespace).Delete(ctx, name, meta.DeleteOptions{}))
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// wiped returns the UIDs of the volumes whose LUNs have been wiped, by their names.
func (p *Provisioner) wiped(ctx context.Context) (map[string]types.UID, error) {
	all, err := p.Kube.CoreV1().ConfigMaps(api.Namespace).List(ctx, meta.ListOptions{LabelSelector: wipedLabel})
	if err != nil {
		return nil, err
	}
	tenants := map[string]types.UID{}
	for _, wipe := range all.Items {
		tenants[wipe.Name] = types.UID(wipe.Data[tenantKey])
	}
	return tenants, nil
}
