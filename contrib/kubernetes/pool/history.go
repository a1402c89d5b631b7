package pool

import (
	"context"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lund-storage/lund/contrib/kubernetes/internal/api"
)

// A LUN does not show whether it is free. A raw device may hold data that no sample finds, and a wiped LUN stays parked,
// since a node that was evicted from it may still have writes queued. So a ConfigMap, with the name that the
// LUN's PersistentVolume has or would have, says what last happened to it.

const (
	historyLabel = "iscsi.lund.org/lun"
	// tenantKey has the UID of the PersistentVolume that the history is about.
	tenantKey = "volume"
)

// history is what last happened to a LUN. The zero value is for one that has never had a volume.
type history struct {
	state  lunState
	tenant types.UID
}

type lunState string

const (
	used  lunState = "used"
	wiped lunState = "wiped"
)

// record replaces a LUN's history. Its PersistentVolume must exist, which keeps the LUN from other claims meanwhile.
func (p *Provisioner) record(ctx context.Context, name string, h history) error {
	configMaps := p.Kube.CoreV1().ConfigMaps(api.Namespace)
	err := unlessGone(configMaps.Delete(ctx, name, meta.DeleteOptions{}))
	if err != nil {
		return err
	}
	_, err = configMaps.Create(ctx, &core.ConfigMap{
		ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{historyLabel: string(h.state)}},
		Data:       map[string]string{tenantKey: string(h.tenant)},
	}, meta.CreateOptions{})
	return err
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// histories returns those of all LUNs, by name.
func (p *Provisioner) histories(ctx context.Context) (map[string]history, error) {
	all, err := p.Kube.CoreV1().ConfigMaps(api.Namespace).List(ctx, meta.ListOptions{LabelSelector: historyLabel})
	if err != nil {
		return nil, err
	}
	histories := map[string]history{}
	for _, item := range all.Items {
		histories[item.Name] = history{lunState(item.Labels[historyLabel]), types.UID(item.Data[tenantKey])}
	}
	return histories, nil
}
