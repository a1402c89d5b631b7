package pv

import (
	"context"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// HandleOf returns the name that a PersistentVolume has in lund, or "" if it is not the driver's.
func HandleOf(volume *core.PersistentVolume) string {
	if volume.Spec.CSI == nil || volume.Spec.CSI.Driver != Driver {
		return ""
	}
	return volume.Spec.CSI.VolumeHandle
}

// ReadSecret returns a Secret's keys and values, and none for a nil reference.
func ReadSecret(ctx context.Context, kube kubernetes.Interface, ref *core.SecretReference) (map[string]string, error) {
	values := map[string]string{}
	if ref == nil {
		return values, nil
	}
	secret, err := kube.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, meta.GetOptions{})
	if err != nil {
		return nil, err
	}
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values, nil
}
