// Package pool gives claims the LUNs of a pool that a storage administrator has mapped to the cluster.
//
// A PersistentVolume's name follows from its disk's WWID,
// so the API server itself refuses a second one for that disk, whichever leader or class asks.
package pool

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/dbus/client"
)

const (
	// madeLabel is on the PersistentVolumes that the provisioner has made.
	madeLabel = "iscsi.lund.org/provisioned"
	// These two are the controller's own names.
	provisionedBy = "pv.kubernetes.io/provisioned-by"
	finalizer     = "external-provisioner.volume.kubernetes.io/finalizer"
)

// Lund is the part of the client that the provisioner uses.
type Lund interface {
	LUNs(ctx context.Context, target client.Target, options client.DiscoverOptions) ([]client.LUN, error)
	Attach(ctx context.Context, name, target string, portals []string, lun uint64, options client.AttachOptions) (string, error)
	Detach(ctx context.Context, name string, options client.DetachOptions) error
	Volumes(ctx context.Context) ([]client.Volume, error)
}

// Provisioner implements controller.BlockProvisioner.
type Provisioner struct {
	Kube   kubernetes.Interface
	Lund   Lund
	Events record.EventRecorder
	Log    *slog.Logger

	turn    blocking.Locks[struct{}] // for the surveys, and so that claims do not all choose the same LUN
	surveys map[string]survey        // by the class's name
	lead    lead
}

func nameFor(wwid string) string { return fmt.Sprintf("lund-%.10x", sha256.Sum256([]byte(wwid))) }

// SupportsBlock implements controller.BlockProvisioner.
func (*Provisioner) SupportsBlock(context.Context) bool { return true }

// Provision implements controller.Provisioner. It creates the PersistentVolume itself, because
// the controller would take another claim's volume of the same name for a success.
func (p *Provisioner) Provision(ctx context.Context, options controller.ProvisionOptions) (*core.PersistentVolume, controller.ProvisioningState, error) {
	volume, err := p.provision(ctx, options)
	p.lead.note(err)
	return volume, controller.ProvisioningFinished, err
}

func (p *Provisioner) provision(ctx context.Context, options controller.ProvisionOptions) (*core.PersistentVolume, error) {
	claim := options.PVC
	c, err := parseClass(options.StorageClass)
	if err != nil {
		return nil, err
	}
	err = checkClaim(claim)
	if err != nil {
		return nil, err
	}
	endTurn, err := p.turn.Lock(ctx, struct{}{})
	if err != nil {
		return nil, err
	}
	defer endTurn()
	stock, err := p.takeStock(ctx, c, surveyForClaims)
	if err != nil {
		return nil, err
	}
	if stock.hasServed(claim) {
		return nil, &controller.IgnoredError{Reason: "the claim has its volume, and is about to be bound"}
	}
	isShared := claim.Spec.AccessModes[0] == core.ReadWriteMany
	if isShared && stock.isEncrypted && c.attributes["format"] == "" {
		return nil, errors.New("two nodes could both write a LUKS header to a blank LUN, so a ReadWriteMany claim needs a class whose Secret has no passphrase")
	}
	isExclusive := c.isExclusive() && !isShared
	for _, lun := range stock.free {
		if !fits(lun, claim) || (lun.Parked && !isExclusive) {
			continue
		}
		volume := newVolume(c, lun, options)
		made, err := p.Kube.CoreV1().PersistentVolumes().Create(ctx, volume, meta.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			continue
		}
		// Even after an error the volume may exist, and its LUN is then no longer as the surveys have it.
		p.strike(lun.WWID)
		if err != nil {
			return nil, err
		}
		p.Log.Info("gave a claim a LUN", "claim", claim.Namespace+"/"+claim.Name, "lun", lun.LUN, "wwid", lun.WWID)
		return volume, p.record(ctx, volume.Name, history{used, made.UID})
	}
	err = fmt.Errorf("no free LUN has %s; %s", claim.Spec.Resources.Requests.Storage(), stock.describe())
	if !isExclusive && slices.ContainsFunc(stock.free, func(lun client.LUN) bool { return lun.Parked }) {
		err = fmt.Errorf("%w. A volume that is not exclusive can have a wiped LUN only after lunctl release", err)
	}
	return nil, err
}

func checkClaim(claim *core.PersistentVolumeClaim) error {
	isBlock := claim.Spec.VolumeMode != nil && *claim.Spec.VolumeMode == core.PersistentVolumeBlock
	switch {
	case claim.Spec.Selector != nil:
		return errors.New("a pool's LUNs have no labels, so the claim cannot have a selector")
	case claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil:
		return errors.New("a pool gives only blank LUNs, so the claim cannot have a dataSource")
	case len(claim.Spec.AccessModes) == 0 || claim.Spec.AccessModes[0] == core.ReadOnlyMany:
		return errors.New("a pool gives only blank LUNs, so the claim's first access mode must be one that writes")
	case slices.Contains(claim.Spec.AccessModes, core.ReadWriteMany) && !isBlock:
		return errors.New("ReadWriteMany needs volumeMode Block: two nodes that mount one filesystem destroy it")
	}
	return nil
}

func fits(lun client.LUN, claim *core.PersistentVolumeClaim) bool {
	limit := claim.Spec.Resources.Limits.Storage()
	isWithinLimit := limit.IsZero() || sizeOf(lun).Cmp(*limit) <= 0
	return sizeOf(lun).Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0 && isWithinLimit
}

func sizeOf(lun client.LUN) *resource.Quantity {
	return resource.NewQuantity(int64(lun.Size), resource.BinarySI)
}

// newVolume takes its handle from the claim, so that no node mistakes one tenant of a LUN for the last.
func newVolume(c class, lun client.LUN, options controller.ProvisionOptions) *core.PersistentVolume {
	claim := options.PVC
	attributes := maps.Clone(c.attributes)
	attributes["lun"], attributes["wwid"] = fmt.Sprint(lun.LUN), lun.WWID
	volume := &core.PersistentVolume{
		ObjectMeta: meta.ObjectMeta{
			Name:        nameFor(lun.WWID),
			Labels:      map[string]string{madeLabel: "true"},
			Annotations: map[string]string{provisionedBy: pv.Driver},
		},
		Spec: core.PersistentVolumeSpec{
			Capacity:                      core.ResourceList{core.ResourceStorage: *sizeOf(lun)},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              c.Name,
			MountOptions:                  c.MountOptions,
			PersistentVolumeReclaimPolicy: core.PersistentVolumeReclaimRetain,
			ClaimRef:                      &core.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: core.PersistentVolumeSource{CSI: &core.CSIPersistentVolumeSource{
				Driver: pv.Driver, VolumeHandle: options.PVName, FSType: c.Parameters[fsParameter], VolumeAttributes: attributes, NodeStageSecretRef: c.secret,
			}},
		},
	}
	if c.deletes() {
		volume.Spec.PersistentVolumeReclaimPolicy = core.PersistentVolumeReclaimDelete
		volume.Finalizers = []string{finalizer}
	}
	return volume
}

// describe is for a claim that finds no LUN.
func (s stock) describe() string {
	const mostNamed = 5 // an Event is short
	if len(s.free)+s.used+len(s.unusable) == 0 {
		return "the target shows this host no LUN in the class's range"
	}
	var sizes []string
	for _, lun := range s.free {
		sizes = append(sizes, sizeOf(lun).String())
	}
	text := fmt.Sprintf("the free sizes are: %s; %d LUNs are in use", cmp.Or(strings.Join(slices.Compact(sizes), ", "), "none"), s.used)
	if len(s.unusable) > mostNamed {
		return fmt.Sprintf("%s; %s; and %d more are not free", text, strings.Join(s.unusable[:mostNamed], "; "), len(s.unusable)-mostNamed)
	}
	return strings.Join(append([]string{text}, s.unusable...), "; ")
}
