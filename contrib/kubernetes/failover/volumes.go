package failover

import (
	"context"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/dbus/client"
)

// finding is what one of a pod's volumes means for a move. The zero value means nothing.
type finding struct {
	name     string // of a PersistentVolume that lund reserves
	disk     client.Disk
	obstacle string
}

const unfenced = "is writable, and lund does not fence it"

func examine(ctx context.Context, kube kubernetes.Interface, pod *core.Pod, v core.Volume) (finding, error) {
	var claim string
	writable := writes(pod, v.Name)
	switch {
	case v.EmptyDir != nil, v.ConfigMap != nil, v.Secret != nil, v.Projected != nil, v.DownwardAPI != nil, v.Image != nil:
		return finding{}, nil // these end with the pod
	case v.PersistentVolumeClaim != nil:
		claim = v.PersistentVolumeClaim.ClaimName
		writable = writable && !v.PersistentVolumeClaim.ReadOnly
	case v.Ephemeral != nil:
		claim = pod.Name + "-" + v.Name
	case writable:
		return finding{obstacle: unfenced}, nil
	default:
		return finding{}, nil
	}
	volume, err := boundTo(ctx, kube, pod.Namespace, claim)
	if err != nil || volume == nil {
		return unreadable(err)
	}
	if csi := volume.Spec.CSI; csi != nil && csi.Driver == pv.Driver {
		return examineOurs(ctx, kube, volume, OptedIn(pod), writable)
	}
	if writable {
		return finding{obstacle: unfenced}, nil
	}
	return finding{}, nil
}

// writes reports whether a container can write to a volume.
func writes(pod *core.Pod, volume string) bool {
	containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
	for _, c := range pod.Spec.EphemeralContainers {
		containers = append(containers, core.Container(c.EphemeralContainerCommon))
	}
	return slices.ContainsFunc(containers, func(c core.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m core.VolumeMount) bool { return m.Name == volume && !m.ReadOnly }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d core.VolumeDevice) bool { return d.Name == volume })
	})
}

// boundTo returns nil for a claim that has no volume.
func boundTo(ctx context.Context, kube kubernetes.Interface, namespace, name string) (*core.PersistentVolume, error) {
	claim, err := kube.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, meta.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	return kube.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, meta.GetOptions{})
}

// unreadable keeps one pod's lasting fault from holding up the node's other pods.
func unreadable(err error) (finding, error) {
	switch {
	case err == nil:
		return finding{obstacle: "is not bound"}, nil
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return finding{obstacle: "cannot be looked up: " + err.Error()}, nil
	}
	return finding{}, err
}

// examineOurs reads a Secret only for a pod that may move. Of any other, the volume's name is enough.
func examineOurs(ctx context.Context, kube kubernetes.Interface, volume *core.PersistentVolume, movable, writable bool) (finding, error) {
	source := pv.Source{Attributes: volume.Spec.CSI.VolumeAttributes, MountOptions: volume.Spec.MountOptions, Sharing: sharingOf(volume)}
	if mode := volume.Spec.VolumeMode; mode != nil && *mode == core.PersistentVolumeBlock {
		source.MountOptions = nil // kubelet does not pass them on, so "ro" protects nothing
	}
	var denied error
	if movable {
		source.Secret, denied = pv.ReadSecret(ctx, kube, volume.Spec.CSI.NodeStageSecretRef)
	}
	// Whether it is exclusive is known despite an error about the credentials.
	v, err := source.Parse()
	switch {
	case !v.Exclusive && writable && !v.ReadOnly:
		return finding{obstacle: unfenced}, nil
	case !v.Exclusive:
		return finding{}, nil
	}
	f := finding{name: volume.Name, disk: v.Disk}
	switch {
	case denied != nil:
		f, err = unreadable(denied)
		f.name = volume.Name
		return f, err
	case err != nil:
		f.obstacle = "is not valid: " + err.Error()
	case v.Takeover == client.TakeoverNever:
		f.obstacle = "forbids a takeover"
	}
	return f, nil
}

// sharingOf goes by the first access mode, as kubelet does.
func sharingOf(volume *core.PersistentVolume) pv.Sharing {
	modes := volume.Spec.AccessModes
	switch {
	case len(modes) > 0 && modes[0] == core.ReadOnlyMany:
		return pv.Readers
	case len(modes) > 0 && modes[0] == core.ReadWriteMany:
		return pv.ManyWriters
	}
	return pv.OneWriter
}
