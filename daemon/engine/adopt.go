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
	return status, cannotAdopt(a, err)
}

// PreviewAdopt says what Adopt would change, or why it would refuse.
func (e *Engine) PreviewAdopt(a volume.Adoption) ([]string, error) {
	err := volume.CheckName(a.Name)
	if err != nil {
		return nil, err
	}
	found, err := e.findUnadopted(a)
	if found == nil {
		return nil, cannotAdopt(a, err)
	}
	return []string{"adopt " + a.Device}, nil
}

func cannotAdopt(a volume.Adoption, err error) error {
	return volume.Cannot("adopt "+volume.Quote(a.Device)+" as", a.Name, err)
}

func (e *Engine) adopt(ctx context.Context, a volume.Adoption) (volume.Status, error) {
	found, err := e.findUnadopted(a)
	if err != nil {
		return volume.Status{}, err
	}
	if found == nil {
		status, _ := e.Volume(a.Name)
		return status, nil
	}
	request, err := e.adoptionRequest(ctx, a, found)
	if err != nil {
		return volume.Status{}, err
	}
	return e.attach(ctx, request)
}

func (e *Engine) findUnadopted(a volume.Adoption) (*inventory.LUN, error) {
	_, err := e.checkRecord(a.Name)
	if err != nil {
		return nil, err
	}
	status, _ := e.Volume(a.Name)
	return e.tools.inventory.FindUnadopted(a, status)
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
