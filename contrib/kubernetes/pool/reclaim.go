package pool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

// The label of the volumes that lund has attached for a wipe.
const wipeLabel, wipeLabelValue = "driver", "lund-provisioner"

// errSettled keeps the controller from deleting a volume by its name, which the LUN's next tenant may have by then.
var errSettled = &controller.IgnoredError{Reason: "the volume has been deleted, or is not to be"}

// Delete implements controller.Provisioner. The PersistentVolume goes last, so a wipe that is cut short is taken up again.
func (p *Provisioner) Delete(ctx context.Context, volume *core.PersistentVolume) error {
	err := p.checkReleased(ctx, volume)
	if err != nil {
		return err
	}
	err = p.wipe(ctx, volume)
	p.lead.note(err)
	if err != nil {
		return err
	}
	endTurn, err := p.turn.Lock(ctx, struct{}{})
	if err != nil {
		return err
	}
	defer endTurn()
	clear(p.surveys)
	err = p.record(ctx, volume.Name, history{wiped, volume.UID})
	if err == nil {
		err = p.deleteVolume(ctx, volume)
	}
	if err != nil {
		return err
	}
	p.Log.Info("wiped a LUN", "volume", volume.Name)
	p.Events.Event(volume, core.EventTypeNormal, "Wiped", "The LUN reads as zeros, and is back in the pool")
	return errSettled
}

// checkReleased asks the API server, since the controller's copy of the volume may be old.
func (p *Provisioner) checkReleased(ctx context.Context, volume *core.PersistentVolume) error {
	now, err := p.Kube.CoreV1().PersistentVolumes().Get(ctx, volume.Name, meta.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return errSettled
	case err != nil:
		return err
	case now.UID != volume.UID || now.Status.Phase != core.VolumeReleased || now.Spec.PersistentVolumeReclaimPolicy != core.PersistentVolumeReclaimDelete:
		return errSettled
	case !isOwn(now):
		return errors.New("lund-provisioner did not make this volume, so it leaves its data alone")
	}
	return p.checkSoleVolume(ctx, now)
}

// checkSoleVolume spares the data of a LUN for which someone has written a second PersistentVolume.
func (p *Provisioner) checkSoleVolume(ctx context.Context, volume *core.PersistentVolume) error {
	all, err := p.Kube.CoreV1().PersistentVolumes().List(ctx, meta.ListOptions{})
	if err != nil {
		return err
	}
	own, _ := pv.Source{Attributes: volume.Spec.CSI.VolumeAttributes}.Parse() // which fails for lack of the Secret
	for _, d := range disksOfAll(all.Items) {
		if d.volume.UID != volume.UID && d.is(own.Target, client.LUN{LUN: own.LUN, WWID: own.WWID}) {
			return fmt.Errorf("PersistentVolume %s names the same LUN, so its data stays", d.volume.Name)
		}
	}
	return nil
}

// isOwn is false for a copy of a provisioned volume that someone has pointed at another disk.
func isOwn(volume *core.PersistentVolume) bool {
	if pv.HandleOf(volume) == "" || volume.Annotations[provisionedBy] != pv.Driver {
		return false
	}
	wwid := volume.Spec.CSI.VolumeAttributes["wwid"]
	return wwid != "" && volume.Name == nameFor(wwid)
}

func (p *Provisioner) wipe(ctx context.Context, volume *core.PersistentVolume) error {
	secret, err := pv.ReadSecret(ctx, p.Kube, volume.Spec.CSI.NodeStageSecretRef)
	if err != nil {
		return err
	}
	delete(secret, kubevolume.PassphraseKey) // the header goes too
	v, err := pv.Source{Attributes: volume.Spec.CSI.VolumeAttributes, Secret: secret}.Parse()
	if err != nil {
		return err
	}
	if !v.Exclusive {
		return errors.New("only an exclusive volume is safe to wipe; give it persistentVolumeReclaimPolicy: Retain")
	}
	name := "wipe-" + volume.Name
	options := v.AttachOptions(false)
	options.Labels = map[string]string{wipeLabel: wipeLabelValue}
	device, err := p.Lund.Attach(ctx, name, v.Target, v.Portals, v.LUN, options)
	if err == nil {
		// Another leader may have wiped the LUN and given it out before this one got the reservation.
		err = p.checkReleased(ctx, volume)
	}
	if err == nil {
		p.Events.Event(volume, core.EventTypeNormal, "Wiping", fmt.Sprintf("Zeroing LUN %d of %s", v.LUN, v.Target))
		p.lead.zeroing.Add(1)
		err = zero(ctx, device, func() error { return p.checkReleased(ctx, volume) })
		p.lead.zeroing.Add(-1)
	}
	return cmp.Or(err, detach(context.WithoutCancel(ctx), p.Lund, name, err != nil))
}

// detach leaves the LUN parked. After a failed wipe it is forced, as no write of that one matters.
func detach(ctx context.Context, lund Lund, name string, force bool) error {
	return lund.Detach(ctx, name, client.DetachOptions{Force: force, Timeout: new(kubevolume.DefaultTimeout)})
}

// CleanUp detaches what a provisioner that has stopped was wiping.
func CleanUp(ctx context.Context, lund Lund) error {
	volumes, err := lund.Volumes(ctx)
	for _, v := range volumes {
		if v.Labels[wipeLabel] == wipeLabelValue {
			err = errors.Join(err, detach(ctx, lund, v.Name, true))
		}
	}
	return err
}

func (p *Provisioner) deleteVolume(ctx context.Context, volume *core.PersistentVolume) error {
	volumes := p.Kube.CoreV1().PersistentVolumes()
	err := volumes.Delete(ctx, volume.Name, *meta.NewPreconditionDeleteOptions(string(volume.UID)))
	if err != nil {
		return unlessGone(err)
	}
	var patch struct {
		Metadata struct {
			UID    types.UID `json:"uid"` // which cannot change, so the patch fails on any other volume
			Remove []string  `json:"$deleteFromPrimitiveList/finalizers"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Remove = volume.UID, []string{finalizer}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = volumes.Patch(ctx, volume.Name, types.StrategicMergePatchType, data, meta.PatchOptions{})
	return unlessGone(err)
}
