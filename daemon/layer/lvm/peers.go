package lvm

import (
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/layer"
)

// Peers is the devices that the volume groups of one host may span. The zero value is ready for use.
type Peers struct {
	mu     sync.Mutex
	byName map[string]peer
}

type peer struct {
	device  string
	clock   layer.Clock
	hasLost bool // another volume has deactivated its logical volumes
}

// offer sets a volume's device, or withdraws it with "". The other volumes hear of a new one.
func (p *Peers) offer(name, device string, clock layer.Clock) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName[name].device == device {
		return
	}
	delete(p.byName, name)
	if device == "" {
		return
	}
	for _, other := range p.byName {
		other.clock.Wake(layer.Look)
	}
	if p.byName == nil {
		p.byName = map[string]peer{}
	}
	p.byName[name] = peer{device: device, clock: clock}
}

func (p *Peers) of(name string) (devices []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for otherName, other := range p.byName {
		if otherName != name {
			devices = append(devices, other.device)
		}
	}
	slices.Sort(devices)
	return devices
}

// reportLoss tells the volumes with these devices that their volume group is no longer active.
func (p *Peers) reportLoss(devices []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, other := range p.byName {
		if slices.Contains(devices, other.device) {
			other.hasLost = true
			p.byName[name] = other
			other.clock.Wake(layer.Look)
		}
	}
}

// takeLoss reports, once, that reportLoss has named a volume.
func (p *Peers) takeLoss(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.byName[name]
	if !own.hasLost {
		return false
	}
	own.hasLost = false
	p.byName[name] = own
	return true
}
