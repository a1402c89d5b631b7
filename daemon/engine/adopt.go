package engine

import (
	"context"

	"github.com/lund-storage/lund/daemon/inventory"
	"github.com/lund-storage/lund/daemon/volume"
)

// Adopt makes a volume of a device that was attached by hand. It is an attach that finds every
// step done, so it changes nothing under the device.
func (e *Engine) Adopt(ctx context.Context, a volume.Adoption) (volume.Status, error) {
	err := volume.CheckName(a.Name)
	if err != nil {
		return volume.Status{}, err
	}
	status, err := e.adopt(ctx, a)
	return status, volume.Cannot("adopt "+volume.Quote(a.Device)+" as", a.Name, err)
}

func (e *Engine) adopt(ctx context.Context, a volume.Adoption) (volume.Status, error) {
	_, err := e.checkRecord(a.Name)
	if err != nil {
		return volume.Status{}, err
	}
	found, err := e.tools.inventory.Find(a.Device)
	if err != nil {
		return volume.Status{}, err
	}
	status, _ := e.Volume(a.Name)
	switch owner, isClaimed := e.stacks.Claims.OwnerOf(found.Keys()...); {
	case !isClaimed || owner.Operation != "":
	case owner.Name == a.Name && status.Adopted && status.State == volume.Attached:
		return status, nil
	case owner.Name != a.Name || (!status.Adopted && status.State != volume.Dormant):
		return volume.Status{}, volume.Errorf(volume.Conflict, "it is already volume %s", volume.Quote(owner.Name))
	}
	request, err := e.adoptionRequest(ctx, a, found)
	if err != nil {
		return volume.Status{}, err
	}
	return e.attach(ctx, request)
}

func (e *Engine) adoptionRequest(ctx context.Context, a volume.Adoption, found *inventory.LUN) (attachRequest, error) {
	bounded, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	spec, err := e.tools.inventory.AdoptedSpec(bounded, found, a)
	if err != nil {
		return attachRequest{}, err
	}
	request := e.newAttachRequest(ctx, spec, volume.Wait{MinPaths: 1, Grace: e.Defaults().Wait.Grace, Timeout: a.Timeout})
	request.adopted = found.Sessions()
	mayHaveMap, err := e.tools.inventory.MayHaveMap(bounded, found)
	request.multipathdRuns = request.multipathdRuns && mayHaveMap
	return request, err
}
