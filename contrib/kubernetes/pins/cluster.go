package pins

import (
	"context"
	"fmt"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
)

// A pin in the cluster is a ConfigMap that its PersistentVolume owns, so that it goes when that does.
// An annotation would need the right to change any PersistentVolume, on every node.

const wwidKey = "wwid"

func (p *Pin) configMapName() string { return "disk-" + string(p.volume.UID) }

// askCluster finds the PersistentVolume, and returns the WWID that any node has saved for it.
func (p *Pin) askCluster(ctx context.Context, handle string) (wwid string, _ error) {
	if p.store.Kube == nil {
		return "", nil
	}
	// CSI does not give the PersistentVolume's name.
	all, err := p.store.Kube.CoreV1().PersistentVolumes().List(ctx, meta.ListOptions{})
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(all.Items, func(v core.PersistentVolume) bool { return pv.HandleOf(&v) == handle })
	if i < 0 {
		return "", nil
	}
	p.volume = &all.Items[i]
	return p.readConfigMap(ctx)
}

func (p *Pin) readConfigMap(ctx context.Context) (wwid string, _ error) {
	saved, err := p.store.Kube.CoreV1().ConfigMaps(api.Namespace).Get(ctx, p.configMapName(), meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return saved.Data[wwidKey], nil
}

func (p *Pin) tellCluster(ctx context.Context, wwid string) error {
	owner := meta.OwnerReference{APIVersion: "v1", Kind: "PersistentVolume", Name: p.volume.Name, UID: p.volume.UID}
	_, err := p.store.Kube.CoreV1().ConfigMaps(api.Namespace).Create(ctx, &core.ConfigMap{
		ObjectMeta: meta.ObjectMeta{Name: p.configMapName(), OwnerReferences: []meta.OwnerReference{owner}},
		Immutable:  new(true),
		Data:       map[string]string{wwidKey: wwid},
	}, meta.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	theirs, err := p.readConfigMap(ctx)
	if err == nil && theirs != wwid {
		return fmt.Errorf("another node has found disk %s there, and this one %s", theirs, wwid)
	}
	return err
}
